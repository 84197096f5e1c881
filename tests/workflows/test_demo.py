import rlrecsys
from rlrecsys.cli.printing import show_demo
from rlrecsys.workflows import demo


def test_the_demo_learns_from_the_file_beats_click_greedy_and_serves(monkeypatch, capsys):
    small = {
        "agent.steps": 16_000,
        "agent.users": 128,
        "agent.validations": 1,
        "user_model.updates": 200,
        "simulator.judge_slates": 8000,
    }
    monkeypatch.setattr(demo, "VISITS", 10_000)
    monkeypatch.setattr(demo, "SETTINGS", small)
    monkeypatch.setattr(demo, "TEST_USERS", 400)
    shown = rlrecsys.demo()
    assert shown.results.verdict.startswith("RL wins"), shown.results.verdict
    assert shown.truth.gains[shown.results.algo].above_zero
    assert len(shown.reply["items"]) == 4
    show_demo(shown)
    assert "beats click-greedy" in capsys.readouterr().out
