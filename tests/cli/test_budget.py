import json

import pytest

from labkit.budget.work import PROMPT_TERMS, TOKEN_TERMS, WIDE_TERMS
from labkit.decode.model import config_json
from labkit.decode.model.shapes import SHAPES
from labkit.records.record import RECORD, Record
from labkit.records.writing import write_files
from tests.conftest import CARD, CHECKOUT, make_claim, make_record
from tests.decode.conftest import hub, smollm2, transformers  # noqa: F401
from tests.decode.llama_models import save, small

# Llama-3.2-1B's published count of parameters, and its 16 layers of 8 keys and 8 values of 64 numbers.
BYTES = 2 * 1_235_814_400 + 128 * 2 * (16 * 16 * 64)
FIGURES = {"read_bandwidth": 1000, "kernel_cost": 2, "split_cost": 3, "saving_device_loop": -1.5}


def config(folder, shape="1b", **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config_json(SHAPES[shape]) | changes))
    return folder


def write_record(project, lab, figures):
    claims = [make_claim(value, id, headline=not n) for n, (id, value) in enumerate(figures.items())]
    card = CARD | {"memory_bytes": 8 * 2**30, "l2_bytes": 2**25}
    record = make_record(*claims, lab=lab, card=card, parameters={"model": ""})
    (project.results / "test-100").mkdir(parents=True, exist_ok=True)
    write_files(project.results / "test-100" / lab, record.files())


@pytest.fixture
def model(project):
    """With a record of made-up constants, for a card of 8 GiB."""
    write_record(project, "llama", FIGURES)
    return config(project.root / "[b]mine")


def test_the_figures_come_from_the_config_and_the_cards_constants(labkit, model):
    found = json.loads(labkit("budget", model, "--json").out)
    assert (found["model"], found["card"], found["bytes_per_token"]) == ("[b]mine", CARD["gpu"], BYTES)
    assert (found["floor_us"], found["predicted_us"]) == pytest.approx((BYTES / 1e6, BYTES / 1e6 + 83 * 2))
    saved = {row["mechanism"]: row["us"] for row in found["savings"]}
    head = 2 * 128256 * 2048 / 1e6
    assert saved == pytest.approx(
        {"device loop": -1.5, "only the allowed rows": head, "one perfect kernel": 166}
    )
    longer = json.loads(labkit("budget", model / "config.json", "--context", 1128, "--json").out)
    assert longer["predicted_us"] - found["predicted_us"] == pytest.approx(32.768 + 16 * 3)
    shown = labkit("budget", model, "--card", "TEST").out
    assert found["sentence"] in shown and f"{BYTES:,}" in shown and "at most 525.3" in shown


def test_a_bandwidth_gives_the_floor_alone(labkit, model):
    found = json.loads(labkit("budget", model, "--bandwidth", 500, "--json").out)
    assert (found["floor_us"], found["predicted_us"], found["savings"]) == (
        pytest.approx(BYTES / 5e5),
        None,
        [],
    )
    assert "at 500 GB/s" in labkit("budget", model, "--bandwidth", 500).out


def test_a_model_that_does_not_fit_is_said_not_to(labkit, model):
    assert "GiB" not in labkit("budget", model).err
    assert "need 15.0 GiB, and this card has 8.0 GiB" in labkit("budget", config(model, "8b")).err


SIZES = {
    "hidden_size": 2048,
    "num_attention_heads": 8,
    "num_hidden_layers": 2,
    "intermediate_size": 8192,
    "vocab_size": 1000,
}


def test_nested_sizes_are_priced_as_they_stand(labkit, model):
    figures = []
    for given in ({"model_type": "llama", **SIZES}, {"model_type": "llama", "text_config": SIZES}):
        (model / "config.json").write_text(json.dumps(given))
        figures.append(json.loads(labkit("budget", model, "--json").out)["bytes_per_token"])
    assert figures[1] == pytest.approx(figures[0], rel=1e-3)


def test_a_model_that_the_chain_cannot_take_gets_no_prediction(labkit, model):
    (model / "config.json").write_text(json.dumps({"model_type": "gpt_neox", **SIZES}))
    outcome = labkit("budget", model, "--json")
    found = json.loads(outcome.out)
    assert found["predicted_us"] is None and "only a floor: its heads have 256" in found["not_predicted"]
    assert found["not_predicted"] in labkit("budget", model).out


def test_a_name_fetches_only_its_config(labkit, model, hub):  # noqa: F811
    save(small(), hub.folder)
    assert json.loads(labkit("budget", "lab/tiny", "--json").out)["model"] == "tiny"
    assert hub.downloads() == {"config.json"}
    assert "could not be fetched" in labkit("budget", "lab/other").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--card", "v100"], "no usable record for a card named like 'v100'. Run `labkit run llama`"),
        (["--context", 0], "from 1 to [b]mine's 32,768 positions"),
        (["--context", 32769], "not 32,769"),
        (["--cached", 32700], "not 32,828"),
        (["--cached", 50, "--context", 50], "leaves no new token"),
        (["--prompt", 0], "from 1 to"),
        (["--conversations", "2.5"], "whole number"),
        (["--prompt", 5, "--context", 9], "not allowed with"),
        (["--weights", "int3"], "invalid choice"),
        (["--bandwidth", "nan"], "more than 0"),
        (["--bandwidth", 1, "--card", "test"], "not allowed with"),
    ],
)
def test_a_wrong_call_names_its_cause(labkit, model, arguments, message):
    outcome = labkit("budget", model, *arguments)
    assert (outcome.code, outcome.out) == (2, "") and message in outcome.err


def test_a_wrong_model_names_its_cause(labkit, model):
    assert "no file or folder" in labkit("budget", model / "none.json").err
    assert "has no config.json" in labkit("budget", model.parent).err
    assert "experts" in labkit("budget", config(model, model_type="mixtral", num_local_experts=8)).err


def test_it_predicts_what_the_recorded_lab_did_for_a_shape_that_it_was_not_fitted_to(labkit, tmp_path):
    [path] = CHECKOUT.glob(f"results/h100*/llama/{RECORD}")
    note = next(claim.note for claim in Record.read(path).claims if claim.id == "budget_error_8b")
    shape = config(tmp_path / "8b", "8b")
    outcome = labkit(
        "budget", shape, "--context", 2052, "--card", "h100", "--results", path.parents[2], "--json"
    )
    assert f"after 2,048 tokens, {json.loads(outcome.out)['predicted_us']:,.0f} µs" in note


def budget(labkit, *arguments):
    return json.loads(labkit("budget", *arguments, "--json").out)


def test_a_turn_is_its_prompt_and_then_a_pass_a_token(labkit, project, model):
    assert "labkit run budget" in budget(labkit, model)["not_predicted"]
    free = {f"cost_{term}": 0 for term in TOKEN_TERMS | WIDE_TERMS | PROMPT_TERMS}
    card = {"card_sm": 90, "card_multiprocessors": 132, "card_shared_bytes": 233472}
    write_record(project, "budget", card | free | {"cost_activations": 1e5})
    write_record(project, "tool_call", {"speedup_only_drafts": 2, "speedup_allowed_rows": 2})
    found = budget(labkit, model, "--cached", 4000, "--prompt", 1000, "--reply", 20, "--conversations", 3)
    token, turn = found["predicted_us"] / 1000, found["turn"]
    a_token = 100 * 16 * 2048 / 1e9  # ms, for 16 layers of 2,048. An ordinary pass reads the last token
    assert (found["context"], found["not_predicted"]) == (5000, "")
    assert turn["first_token_ms"] == pytest.approx(token + 999 * a_token)
    assert turn["first_token_uncached_ms"] == pytest.approx(token + 4999 * a_token)
    assert turn["turn_ms"] == pytest.approx(turn["first_token_ms"] + 19 * token, rel=1e-3)
    assert turn["call_ms"] == pytest.approx(turn["first_token_ms"] + 4 * token, rel=1e-3)
    assert turn["last_conversation_ms"] == pytest.approx(3 * turn["turn_ms"])
    assert found["resident_bytes"] == 2 * 1_235_814_400 + 3 * 5000 * 32768
    assert (
        budget(labkit, model, "--cached", 4000, "--context", 5000, "--reply", 20)["turn"]["turn_ms"]
        == turn["turn_ms"]
    )


def test_a_context_past_the_checked_ones_is_said_to_be(labkit, model):
    assert "checked only" not in labkit("budget", model, "--context", 16384).err
    assert "checked only up to a context of 16,384" in labkit("budget", model, "--context", 16385).err


def test_a_datasheet_gives_the_floor_and_the_fit(labkit, model):
    config(model, "8b")
    wide = budget(labkit, model, "--card", "RTX 4090", "--context", 32768, "--conversations", 3)
    narrow = budget(
        labkit, model, "--card", "4090", "--context", 32768, "--conversations", 3, "--weights", "INT4"
    )
    assert (wide["fits"], narrow["fits"], wide["predicted_us"]) == (False, True, None)
    assert wide["floor_us"] == pytest.approx(wide["bytes_per_token"] / 1008e3)
    assert wide["source"] in labkit("budget", model, "--card", "4090").out


def test_a_reply_that_would_outgrow_the_card_is_warned_of(labkit, model):
    asked = (
        "budget",
        config(model, "8b"),
        "--card",
        "4090",
        "--conversations",
        3,
        "--context",
        24_000,
        "--reply",
    )
    assert "would not" not in labkit(*asked, 40).err
    assert "the reply's keys and values would not" in labkit(*asked, 5000).err


def test_vllms_figures_come_with_a_near_shape_in_the_same_format(labkit, project, model):
    rows = {
        "vllm_prompt_time": 17,
        "vllm_token_time": 2000,
        "vllm_turn_time": 91,
        "turn_time": 13,
        "turn_vs_vllm": 1.5,
        "overtaken_at": 9,
    }
    write_record(project, "agent_turn", {f"{id}_1b_fp8": figure for id, figure in rows.items()})
    shown = labkit("budget", model, "--weights", "fp8").out
    assert "1b shape in FP8" in shown and "91.0 ms" in shown and "from 9 conversations" in shown
    assert "its turn would be 1.50× as long" in shown
    assert budget(labkit, model)["vllm"] is None
    assert budget(labkit, config(model, "3b"), "--weights", "fp8")["vllm"] is None


def test_a_tool_list_adds_the_tokens_that_transformers_counts(labkit, model, smollm2, transformers):  # noqa: F811
    tool = {"name": "f", "description": "word " * 500, "parameters": {"type": "object"}}
    (tools := model / "tools.json").write_text(json.dumps([tool]))
    alone = len(transformers.AutoTokenizer.from_pretrained(smollm2.folder).encode(json.dumps([tool])))
    found = budget(labkit, smollm2.folder / "config.json", "--tools", tools, "--prompt", 30)
    assert alone < found["lengths"]["tools"] == found["context"] - 30 < alone + 100  # and the instructions
    outcome = labkit("budget", model, "--tools", tools)
    assert outcome.code == 2 and "tokenizer.json" in outcome.err
