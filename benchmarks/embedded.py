"""The embedded model on the paper's one-shot and repeated work, against a plain serial client on a default engine."""

import json
import tempfile

import xllamacpp
from langchain_openai import ChatOpenAI

import llmgames as lg
from llmgames.models.local import weights
from llmgames.models.local.engine import engine_for
from speed import report, seconds

MODEL = lg.Model("local:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0")
# One prompt's part of Tables 1 and 2.
WORK = {
    "100 one-shot games": [lg.Experiment("rps", [MODEL] * 2, prompt="P1", matches=100)],
    "one match of 100 rounds": [lg.Experiment("rps", [MODEL] * 2, prompt="P1", rounds=100)],
}


def plain_client():
    settings = xllamacpp.CommonParams()
    settings.model.path, settings.port, settings.verbosity = str(weights.fetch(MODEL.name)[0]), 0, 0
    settings.hostnames = ["127.0.0.1"]
    server = xllamacpp.Server(settings)
    return server, ChatOpenAI(model="plain", base_url=f"{server.listening_address}/v1", api_key="none")


def new_tokens(prompts):
    """The tokens that no earlier prompt began with: the least that any engine must evaluate."""
    engine, seen, new = engine_for(MODEL.name), {}, 0
    for prompt in prompts:
        text = engine._call("/apply-template", {"messages": [{"role": "user", "content": prompt}]})["prompt"]
        node = seen
        for token in engine._call("/tokenize", {"content": text})["tokens"]:
            new += token not in node
            node = node.setdefault(token, {})
    return new


def measure(name, design, chat, root):
    ours = seconds(lambda: lg.play_all(design, root))
    replies = lg.responses(root, design).sort_values("time")
    prompts = [lg.rebuild_prompt(reply, root) for _, reply in replies.iterrows()]
    # The same prompts, grammar and cap, so that both do the same job.
    constraint = {field: json.loads(replies["settings"].iloc[0])[field] for field in ("grammar", "max_tokens")}
    plain = seconds(lambda: [chat.invoke(prompt, extra_body=constraint) for prompt in prompts])
    report(f"Embedded model, {name}", ours, "s", a_plain_client=plain)
    evaluated = (replies["prompt_tokens"] - replies["cached_tokens"]).sum()
    print(f"  {plain / ours:.2f} times as fast; {evaluated:,} tokens evaluated for {new_tokens(prompts):,} new ones")
    return ours, plain


if __name__ == "__main__":
    server, chat = plain_client()
    with tempfile.TemporaryDirectory() as root:
        lg.play("pd", [MODEL] * 2, prompt="PD1", root=root)  # loading is start-up
        chat.invoke("Hello", extra_body={"max_tokens": 1})
        ours, plain = map(sum, zip(*(measure(name, design, chat, root) for name, design in WORK.items()), strict=True))
    print(f"Embedded model, both together: {plain / ours:.2f} times as fast")
