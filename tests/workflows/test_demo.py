import rlrecsys
from rlrecsys.cli.printing import show_demo
from rlrecsys.workflows import demo


def test_the_demo_learns_from_the_file_beats_click_greedy_and_serves(monkeypatch, capsys):
    monkeypatch.setattr(demo, "VISITS", 8000)
    monkeypatch.setattr(
        demo, "SETTINGS", {"agent.steps": 50_000, "agent.validations": 1, "user_model.updates": 150}
    )
    shown = rlrecsys.demo()
    assert shown.truth.gains[shown.results.algo].above_zero
    assert len(shown.reply["items"]) == 4
    show_demo(shown)
    assert "beats click-greedy" in capsys.readouterr().out
