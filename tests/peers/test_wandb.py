from train.recipe import Recipe
from train.run import loggers


def test_an_offline_run_records_the_metrics_and_keeps_its_id_when_resumed(tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "BASE_URL": "http://127.0.0.1:9"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "recipe.toml").write_text(Recipe().to_toml())
    for step, recipe in [(1, Recipe()), (2, Recipe(remat="layers"))]:  # a resumed run may change that key
        with loggers.opened(["wandb"], tmp_path / "run", recipe, step - 1) as log:
            log(step, {"rewards/game": 1234.5})
    logs = list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert len({log.name for log in logs}) == 1
    assert all(b"rewards/game" in log.read_bytes() and b"1234.5" in log.read_bytes() for log in logs)
