"""The Markdown file that comes with each export: what the model is, how good it is, and how to call it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainkit._version import __version__
from trainkit.data.inputs.base import Example, named_tensors
from trainkit.foundations import output_files, terminal
from trainkit.foundations.paths import with_ending, without_folders
from trainkit.runs.folder import RunFolder
from trainkit.runs.scores import scores_in
from trainkit.workflows.trained import Trained

_TOO_LONG_TO_SHOW = ("tokenizer", "chat_template", "characters")
_LOADERS = {
    "onnx": """\
import onnxruntime

session = onnxruntime.InferenceSession({name!r})
facts = {{key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}}
{inputs}
names = [wanted.name for wanted in session.get_inputs()]
outputs = session.run(None, {{name: inputs[name] for name in names}})
print(outputs)""",
    "pt2": """\
import torch

facts = dict.fromkeys({keys!r}, "")
model = torch.export.load({name!r}, extra_files=facts).module()
facts = {{key: json.loads(value) for key, value in facts.items()}}
{inputs}
tensors = {{name: torch.tensor(array) for name, array in inputs.items()}}
print(model({arguments}))""",
}
_FROM_AN_IMAGE = """\
image = ImageOps.exif_transpose(Image.open("example.jpg")).convert({mode!r})
inputs = {{"pixels": np.array(image).reshape(1, image.height, image.width, -1)}}"""
_FROM_A_CLIP = """\
samples, rate = soundfile.read("example.wav", dtype="float32", always_2d=True)
assert rate == facts["sample_rate"], "Resample the clip first."
inputs = {"audio": samples.mean(1)[None]}  # cut a long clip into windows, and average their scores"""
_FROM_A_TEXT = """\
tokenizer = Tokenizer.from_str(json.dumps(facts["tokenizer"]))
tokenizer.enable_truncation(facts["max_length"])
tokens = tokenizer.encode({texts})
arrays = {{"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}}
inputs = {{name: np.array([arrays[name]]) for name in {names!r}}}"""
_WITH_TRANSFORMERS = {
    "feature-extraction": """\
from sentence_transformers import SentenceTransformer

model = SentenceTransformer({name!r})
print(model.similarity(model.encode_query(["A query"]), model.encode_document(["A document"])))""",
    "text-generation": """\
from transformers import pipeline

generate = pipeline("text-generation", {name!r})
print(generate({prompt}, max_new_tokens=20))""",
    None: """\
from transformers import pipeline

predict = pipeline({head!r}, {name!r}{options})
print(predict({given!r}))""",
}


def write_beside(file: Path, trained: Trained, facts: Mapping[str, Any], interface: str, snippet: str) -> None:
    path = output_files.default_output(with_ending(file, ".md"))
    output_files.write_text(path, text_of(file.name, trained, facts, interface, snippet))
    terminal.say(f"Its model card is {path}.")


def text_of(name: str, trained: Trained, facts: Mapping[str, Any], interface: str, snippet: str) -> str:
    """The user's own words, such as class names, stand only in code blocks."""
    model = trained.config["model"]
    about = {
        "export": name,
        "task": trained.config["task"]["_target_"],
        "base model": without_folders(model.get("name") or model["_target_"]),
        "pretrained": bool(model.get("pretrained") or model.get("weights")),
        "trained for": f"{trained.content['step']:,} step(s)",
    }
    shown = {key: value for key, value in facts.items() if value is not None and key not in _TOO_LONG_TO_SHOW}
    parts = [
        "# Model card",
        f"This model was trained with trainkit {__version__}.",
        _block(_as_lines(about)),
        "## Scores",
        _scores(trained),
        "## Input and output",
        *map(_block, filter(None, [interface, _as_lines(shown)])),
        "## Use",
        _block(snippet, "sh" if snippet.startswith(("ollama", "llama")) else "python"),
    ]
    return "\n\n".join(parts) + "\n"


def traced_snippet(kind: str, name: str, example: Example, facts: Mapping[str, Any], by_keyword: bool) -> str:
    tensors = named_tensors(example.batch, "input")
    imports = ["import json", "", "import numpy as np"]
    if list(tensors) == ["pixels"] and tensors["pixels"].shape[-1] in (1, 3):
        imports.append("from PIL import Image, ImageOps")
        inputs = _FROM_AN_IMAGE.format(mode="RGB" if tensors["pixels"].shape[-1] == 3 else "L")
    elif list(tensors) == ["audio"] and "sample_rate" in facts:
        imports.append("import soundfile")
        inputs = _FROM_A_CLIP
    elif facts.get("tokenizer"):
        imports.append("from tokenizers import Tokenizer")
        texts = (
            '"A text", "Its partner"'
            if "token_type_ids" in tensors
            else repr((facts.get("prompts") or {}).get("query", "") + "A text")
        )
        inputs = _FROM_A_TEXT.format(texts=texts, names=list(tensors))
    else:
        arrays = (f"{key!r}: np.ones({(1, *one.shape[1:])}, {str(one.dtype)[6:]!r})" for key, one in tensors.items())
        inputs = f"inputs = {{{', '.join(arrays)}}}  # replace these with your own, prepared as above"
    arguments = "**tensors" if by_keyword else "*tensors.values()"
    keys = [key for key, value in facts.items() if value is not None]
    return "\n".join([*imports, _LOADERS[kind].format(name=name, inputs=inputs, arguments=arguments, keys=keys)])


def safetensors_snippet(name: str) -> str:
    loading = f"state = load_file({name!r})  # for model.load_state_dict"
    return f"from safetensors.torch import load_file\n\n{loading}\nprint(list(state))"


def transformers_snippet(
    name: str, trained: Trained, facts: Mapping[str, Any], as_adapter: bool, auto_class: str
) -> str:
    head = (trained.info.base_model or {}).get("head")
    if as_adapter:
        return (
            f"from peft import PeftConfig, PeftModel\nfrom transformers import AutoConfig, {auto_class}\n\n"
            f"base = PeftConfig.from_pretrained({name!r}).base_model_name_or_path\n"
            f"config = AutoConfig.from_pretrained({name!r})\n"
            f"network = {auto_class}.from_pretrained(base, config=config, ignore_mismatched_sizes=True)\n"
            f"print(PeftModel.from_pretrained(network, {name!r}))"
        )
    if head is None:
        return f"from transformers import {auto_class}\n\nprint({auto_class}.from_pretrained({name!r}))"
    is_chat = trained.info.text and trained.info.text.is_chat
    text = {"text": "A text", "text_pair": "Its partner"} if facts.get("pair") else "A text"
    options = ', aggregation_strategy="first"' * (head == "token-classification")
    return _WITH_TRANSFORMERS.get(head, _WITH_TRANSFORMERS[None]).format(
        name=name,
        head=head,
        prompt='[{"role": "user", "content": "A question"}]' if is_chat else '"Once"',
        options=options + ", top_k=None" * bool(trained.info.multi_label),
        given="example.jpg" if head == "image-classification" else text,
    )


def _scores(trained: Trained) -> str:
    run = RunFolder(trained.path.parent.parent)
    summary = run.summary() if run.is_run() else {}
    result = summary.get("result", {})
    is_averaged = result.get("weights", "").endswith("_ema")
    are_these = (result.get("step"), is_averaged) == (trained.content["step"], bool(trained.content.get("averaged")))
    if are_these and (scores := scores_in(summary)):
        return _block("\n".join(map(str, scores)))
    return "The run's final scores are not those of these weights. `trainkit eval` measures them."


def _as_lines(values: Mapping[str, Any]) -> str:
    return "\n".join(f"{key}: {json.dumps(value, ensure_ascii=False, default=str)}" for key, value in values.items())


def _block(text: str, language: str = "text") -> str:
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}{language}\n{text}\n{fence}"
