import pytest

from envs_jax import GameError
from jaxrl_games import UsageError
from train import recipe as recipes
from train.stages import checks


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    return str(tmp_path / "mine.toml")


def test_flags_override_the_file_which_overrides_the_defaults(tmp_path):
    path = written(tmp_path, "seed = 3\nlora_rank = 2\n[[stages]]\nbeta = 1\nsteps = 5\nrewards = {game = 2}")
    recipe = recipes.load(path, {"seed": 4, "steps": 7, "rewards": {"length": 0.1}})
    (stage,) = recipe.stages
    assert (recipe.seed, recipe.lora_rank, stage.steps, stage.beta, stage.clip_low) == (4, 2, 7, 1.0, 0.2)
    assert stage.rewards == {"game": 2, "length": 0.1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_resolved_recipe_reads_back_equal_however_it_was_saved(tmp_path, encoding):
    recipe = recipes.load("boardroom", {"seat": "all", "system_prompt": 'Say """é"""\n\\ {x} \x1b'})
    assert recipes.load(written(tmp_path, recipe.to_toml().replace("\n", "\r\n"), encoding), {}) == recipe


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[[stages]]\nlearning_rte = 1", "did you mean learning_rate"),
        ("steps = 3", "belongs under"),
        ("[[stages]]\nseed = 3", "belongs above"),
        ("[[stages]]\nsteps = 2.5", "steps must be a whole number"),
        ("[[stages]]\nsteps = true", "steps must be a whole number"),
        ("[[stages]]\ngroup_size = 1", "group_size must be at least 2"),
        ("[[stages]]\nbeta = nan", "beta must be"),
        ("[[stages]]\nlearning_rate = 0", "above 0"),
        ("[[stages]]\nloss = 'ppo'", "dr_grpo"),
        ("[[stages]]\nseat = 7", "no seat 7"),
        ("[[stages]]\nrewards = {fame = 1}", "fame"),
        ("[[stages]]\nrewards = {game = 'high'}", "must be a number"),
        ("[[stages]]\nrewards = {}", "rewards is empty"),
        ("[[stages]]\ngame_options = {emails = 3}", "emails must be from 0 to 2"),
        ("[[stages]]\ngame_options = {colour = 3}", "message_tokens"),
        ("[[stages]]\nopponents = 'bot:nobody'", "bot:heuristic"),
        ("[[stages]]\nopponents = 'self'", "Set grouping to episode"),
        ("[[stages]]\nopponents = 'bot:hold,'", "'' cannot take a seat"),
        ("[[stages]]\nlineup = {7 = 'bot:hold'}", "from 0 to 6"),
        ("[[stages]]\nbest_by = 'exploitability'", "best_by must be"),
        ("stages = []", "one or more"),
        ("[[stages]]\nkind = 'sft'", "needs data"),
        ("[[stages]]\ndata_positions = 9", "Set data"),
        ("[[stages]]\ndata = 'bot:nobody'", "bot:heuristic"),
        ("[[stages]]\nbest_by = 'fireworks'", "win_rate"),
        ("[[stages]]\nvalidation_positions = 9", "positions cannot be scored"),
        ("[[stages]]\ngame = 'hanabi'\ngame_options = {players = 6}", "2 to 5"),
        ("[[stages]]\ngame = 'hanabi'\ngame_options = {scaffold = 'holmes'}", "watson or sherlock or mycroft"),
        ("[[stages]]\ngame = 'hanabi'\ngame_options = {deduction = false}\nrewards = {deduction_score = 1}",
         "no reward term 'deduction_score'"),
        ("[[stages]]\nsystem_prompt = 'prompt.txt'", "--system-prompt prompt.txt"),
        ("seed = ", "not valid TOML"),
        ("# no keys", "is empty"),
    ],
)  # fmt: skip
def test_a_mistake_is_named(tmp_path, text, named):
    with pytest.raises((UsageError, GameError), match=named):
        checks.checked(recipes.load(written(tmp_path, text), {}).stages[0])


@pytest.mark.parametrize(
    ("platform", "model"), [("cpu", "SmolLM2-135M"), ("gpu", "gemma-4-E2B"), ("tpu", "gemma-4-E2B")]
)
def test_the_default_model_follows_the_platform_unless_one_is_named(platform, model):
    assert model in recipes.settled(recipes.load("boardroom", {}), platform).model
    assert recipes.settled(recipes.load("boardroom", {"model": "nano"}), platform).model == "nano"


def test_the_gemma_recipe_has_the_published_settings():
    recipe = recipes.load("boardroom-gemma", {})
    (stage,) = recipe.stages
    assert (recipe.quantize, recipe.lora_rank, stage.groups * stage.group_size, stage.steps) == ("nf4", 16, 4, 1181)
    assert (stage.learning_rate, stage.schedule, stage.beta, stage.free_tokens) == (2e-6, "cosine", 0.1, 160)
    assert (stage.decoding, stage.rewards, stage.exploration, stage.form_weight) == ("free", {"game": 1}, 0, 0)
