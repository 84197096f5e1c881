"""What a policy would have earned, from a log that another policy wrote.

Shapes: n impressions, K slots, G groups of users. β is the logging policy and π the target.
"""
