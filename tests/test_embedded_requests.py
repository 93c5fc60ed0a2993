"""What the embedded model is held to, live, on SmolLM2-135M-Instruct."""

import json
import shutil

import pytest
from huggingface_hub import snapshot_download
from jupyter_client.manager import run_kernel

import llmgames as lg

pytestmark = pytest.mark.slow
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
THINKS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ m.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is defined and enable_thinking is false %}\n</think>\n\n{% endif %}{% endif %}"
)


def test_a_model_whose_template_thinks_gives_a_move(tmp_path):
    folder = shutil.copytree(snapshot_download(REPOSITORY, allow_patterns=["*.json", "*.safetensors"]), tmp_path / "m")
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"chat_template": THINKS}))
    moves = lg.play("pd", [lg.Model(f"local:{folder}"), "always-defect"], "PD1", root=tmp_path)
    assert lg.responses(tmp_path)["reply"].tolist() == [moves["move"][0]]


def test_a_step_is_free_and_stated_weights_are_held_to_json(tmp_path):
    prompt = lg.Prompt("Describe the dilemma.", then=["Give a weight for C and D."], stated=True)
    lg.play("pd", [lg.Model(f"local:{REPOSITORY}", max_tokens=30), "always-defect"], prompt, root=tmp_path)
    step, weights, *_ = lg.responses(tmp_path)["reply"]
    assert len(step.split()) > 3
    assert json.loads(weights).keys() == {"C", "D"}


def test_a_kernel_shows_a_plain_bar_and_no_warning_about_widgets(tmp_path):
    shown = []
    code = f"import llmgames as lg; lg.play('pd', [lg.Model('local:{REPOSITORY}')] * 2, 'PD1', root={str(tmp_path)!r})"
    with run_kernel() as kernel:
        kernel.execute_interactive(code, timeout=300, output_hook=lambda m: shown.append(m["content"].get("text", "")))
    assert "2/2" in "".join(shown)
    assert "IProgress" not in "".join(shown)
