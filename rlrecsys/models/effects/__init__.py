"""The user model for logs of lists, which tells who a user is from what a list did to them."""
