"""Named entities, against seqeval, brute force and transformers' pipeline."""

import csv
import itertools
import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval
from seqeval.metrics.sequence_labeling import get_entities

import trainkit
from tests.data.shards.making import write_parquet
from tests.support import assert_same, cli, rows, train
from tests.text.making import TOPICS, recipe, tagged, write_conll, write_csv, write_jsonl
from tests.text.test_data import whole
from tests.text.test_training import gradients
from trainkit import UsageError
from trainkit.data.text.entities import EntityTexts
from trainkit.data.text.sliding import SlidingWindows
from trainkit.data.text.tagging import best_valid_tags
from trainkit.models.hf import hf_model
from trainkit.tasks.text.token_classification import TokenClassification

SENTENCES = [
    *tagged(12),
    (["Zoë", "🙂", "#", "1,5", '"', "東京"], ["B-bird", "O", "O", "B-tool", "O", "B-fruit"]),
    (["#", "nothing", "here"], ["O", "O", "O"]),
]
HELD_OUT = tagged(30, seed=1)


def with_spans(tokens, tags):
    """The text, and seqeval's entities as [start, end, label]."""
    starts = [0, *itertools.accumulate(len(token) + 1 for token in tokens)]
    return " ".join(tokens), [[starts[first], starts[last + 1] - 1, label] for label, first, last in get_entities(tags)]


def load(root, path, **options):
    return EntityTexts(root=str(path), tokenizer=f"{root}/encoder", val_fraction=0, **options).load()


def contents(data):
    meta = whole(data.train)["meta"]
    labels = [tag[2:] for tag in data.info.classes[1::2]]
    return [
        (words.text, [list(span) for span, _ in words.entities(tags[np.flatnonzero(words.starts >= 0)], labels)])
        for words, tags in zip(meta["words"], meta["tags"], strict=True)
    ]


def in_scheme(tags, scheme):
    changed = ["O"] * len(tags)
    for label, first, last in get_entities(tags):
        if scheme == "IOB1":
            prefixes = ("B" if first and tags[first - 1][2:] == label else "I") + "I" * (last - first)
        else:
            end, single = {"IOB2": "IB", "BIOES": "ES", "BILOU": "LU"}[scheme]
            prefixes = single if first == last else "B" + "I" * (last - first - 1) + end
        changed[first : last + 1] = [f"{prefix}-{label}" for prefix in prefixes]
    return changed


SPANS = [with_spans(*sentence) for sentence in SENTENCES]
NAMES = ["O", *(f"{prefix}-{label}" for prefix in "IB" for label in TOPICS)]
NUMBERED = [{"tokens": tokens, "ner_tags": list(map(NAMES.index, tags))} for tokens, tags in SENTENCES]


def conll_2003():
    blocks = ["".join(f"{token} NN B-NP {tag}\r\n" for token, tag in zip(*one, strict=True)) for one in SENTENCES]
    Path("eng.txt").write_bytes("\r\n".join(["-DOCSTART- -X- -X- O\r\n", "# sent_id = 1\r\n", *blocks]).encode())
    return "eng.txt"


def parquet():
    tokens, tags = zip(*SENTENCES, strict=True)
    write_parquet("a.parquet", {"tokens": tokens, "tags": tags})
    return "a.parquet"


def hub_parquet():
    import datasets

    features = {"tokens": [datasets.Value("string")], "ner_tags": [datasets.ClassLabel(names=NAMES)]}
    datasets.Dataset.from_list(NUMBERED, datasets.Features(features)).to_parquet("a.parquet")
    return "a.parquet"


def labelled_values(text, spans):
    return [{"start": start, "end": end, "text": text[start:end], "labels": [label]} for start, end, label in spans]


def label_studio():
    tasks = []
    for text, spans in SPANS:
        result = [{"type": "labels", "value": value} for value in labelled_values(text, spans)]
        skipped = {"result": [], "was_cancelled": True}
        tasks.append({"id": len(tasks), "data": {"text": text}, "annotations": [skipped, {"result": result}]})
    Path("a.json").write_text(json.dumps(tasks))
    return "a.json"


def label_studio_min():
    tasks = [
        {"text": text, "annotation_id": 1, **({"label": labelled_values(text, spans)} if spans else {})}
        for text, spans in SPANS
    ]
    Path("a.json").write_text(json.dumps(tasks))
    return "a.json"


def doccano_with_relations():
    keys = "start_offset", "end_offset", "label"
    entities = [[dict(zip(keys, span, strict=True)) for span in spans] for _, spans in SPANS]
    return write_jsonl(
        "a.jsonl", [{"text": text, "entities": own} for (text, _), own in zip(SPANS, entities, strict=True)]
    )


FORMATS = {
    "CoNLL-2003": conll_2003,
    "JSON Lines": lambda: write_jsonl("a.jsonl", [{"tokens": tokens, "tags": tags} for tokens, tags in SENTENCES]),
    "CSV from pandas": lambda: write_csv("a.csv", SENTENCES, ("words", "labels")),
    "Parquet": parquet,
    "Parquet with class names": hub_parquet,
    "doccano": lambda: write_jsonl("a.jsonl", [{"text": text, "label": spans[::-1]} for text, spans in SPANS]),
    "doccano with relations": doccano_with_relations,
    "Label Studio": label_studio,
    "Label Studio's JSON-MIN": label_studio_min,
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_spans(root, name):
    data = load(root, FORMATS[name]())
    assert contents(data) == SPANS
    assert list(data.info.classes) == ["O", "B-bird", "I-bird", "B-fruit", "I-fruit", "B-tool", "I-tool"]


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "BIOES", "BILOU"])
def test_every_scheme_gives_the_same_spans(root, scheme):
    path = write_conll("a.tsv", [(tokens, in_scheme(tags, scheme)) for tokens, tags in SENTENCES])
    assert contents(load(root, path)) == SPANS


def test_numbered_tags_need_their_names(root):
    path = write_jsonl("a.jsonl", NUMBERED)
    with pytest.raises(UsageError, match=r"data\.tag_names"):
        load(root, path)
    assert contents(load(root, path, tag_names=NAMES)) == SPANS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a pear", "label": [[2, 7, "fruit"]]}, "does not lie in the text's 6 characters"),
        ({"text": "a pear", "label": [[2, 5, "fruit"]]}, r"only a part of 'pear'.*data\.widen_spans"),
        ({"text": "a pear", "label": [[0, 6, "fruit"], [2, 6, "tool"]]}, "overlaps another"),
        ({"text": "a pear", "label": [{"start": 0, "end": 1, "label": "x", "text": "pear"}]}, "is 'a', not 'pear'"),
        ({"text": "a pear", "label": "fruit"}, "experiment=text_classify"),
        ({"text": "a pear"}, "it has no label"),
        ({"tokens": ["a", "pear"], "tags": ["O"]}, "2 tokens and 1 tags"),
        ({"tokens": ["a", "pear"], "tags": ["DT", "NN"]}, "'DT' is not a tag"),
    ],
)
def test_a_bad_row_is_named(root, row, message):
    good = {"tokens": ["saw"], "tags": ["B-tool"]} if "tokens" in row else {"text": "saw", "label": [[0, 3, "tool"]]}
    with pytest.raises(UsageError, match=rf"(?s)a\.jsonl.{{1,8}}2.*{message}"):
        load(root, write_jsonl("a.jsonl", [good, row]))


def test_two_spellings_of_a_label_are_refused(root):
    path = write_conll("a.conll", [(["saw"], ["B-tool"]), (["drill"], ["B-Tool."])])
    with pytest.raises(UsageError, match=r"line 1.*line 3.*one label in two spellings"):
        load(root, path)
    assert len(load(root, path, verbatim_labels=True).info.classes) == 5


def test_conll_cells_may_be_padded_and_a_bad_line_is_named_itself(root):
    Path("a.tsv").write_text("an \tO\n owl\t B-bird\n")
    assert contents(load(root, "a.tsv")) == [("an owl", [[3, 6, "bird"]])]
    Path("b.tsv").write_text("an\tO\nold\tO\nowl\n")
    with pytest.raises(UsageError, match="line 3: 'owl' is not 2 columns"):
        load(root, "b.tsv")


def test_check_marks_a_rows_entities(root, capsys):
    path = write_conll("a.conll", [(["saw"], ["B-tool"]), (["an", "old", "owl"], ["O", "B-bird", "I-bird"])])
    assert cli("check", *recipe(root, "ner"), f"data.root={path}", "data.val_fraction=0", "--sample", "3") == 0
    assert "an ⟦old owl: bird⟧" in capsys.readouterr().out


def test_a_span_may_be_widened_to_its_words(root):
    path = write_jsonl("a.jsonl", [{"text": "my pears, too", "label": [[2, 7, "fruit"]]}])
    assert contents(load(root, path, widen_spans=True)) == [("my pears, too", [[3, 8, "fruit"]])]


@given(st.lists(st.integers(3, 90), min_size=1, max_size=4), st.integers(3, 30), st.booleans())
def test_windows_score_each_token_once_with_context_on_both_sides(lengths, window, single_pass):
    def model(input_ids, attention_mask):
        """Each token, and how many stand before and after it."""
        assert input_ids.shape[1] <= window
        before = attention_mask.cumsum(1) - 1
        return torch.stack([input_ids, before, attention_mask.sum(1, keepdim=True) - 1 - before], 2)

    ids = torch.arange(len(lengths) * max(lengths)).view(len(lengths), -1)
    scores = SlidingWindows(window, 1, 1).scores(model, ids, np.array(lengths), single_pass)
    for row, own in zip(ids, scores.split(lengths), strict=True):
        places = torch.arange(len(own))
        assert own[:, 0].tolist() == row[: len(own)].tolist()
        assert (own[:, 1] >= places.clamp(max=(window - 2) // 6)).all()
        assert (own[:, 2] >= places.flip(0).clamp(max=(window - 2) // 6)).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_tags_are_the_most_probable_valid_ones(seed):
    scores = np.random.default_rng(seed).normal(size=(5, 5))
    names = ["O", "B-a", "I-a", "B-b", "I-b"]
    valid = [
        tags
        for tags in itertools.product(range(5), repeat=5)
        if all(names[b][0] != "I" or names[a][2:] == names[b][2:] for a, b in itertools.pairwise([0, *tags]))
    ]
    assert tuple(best_valid_tags(scores)) == max(valid, key=lambda tags: scores[range(5), tags].sum())


def test_a_batch_has_the_gradient_of_transformers_own_loss(root):
    data = load(root, write_conll("a.conll", tagged(20)), max_length=64)
    batch = whole(data.train)
    model = hf_model(data.info.text, data.info.classes, name=f"{root}/steady_encoder", task_head="token-classification")
    loss = TokenClassification(data.info.classes, data.info.text).train_step(model, batch)
    expected = F.cross_entropy(model.network(**batch["input"]).logits.flatten(0, 1), batch["target"].flatten())
    assert_same(gradients(loss, model), gradients(expected, model), 1e-6)


@pytest.fixture(scope="module")
def run(root, tmp_path_factory):
    """It learns the task. Every third held-out sentence has its last word mislabelled."""
    folder = tmp_path_factory.mktemp("ner")
    write_conll(folder / "data/train.conll", tagged(200))
    wrong = [(tokens, tags if n % 3 else [*tags[:-1], "O"]) for n, (tokens, tags) in enumerate(HELD_OUT)]
    write_conll(folder / "data/dev.conll", wrong)
    settings = "trainer.steps=80 data.batch_size=16 optimizer.lr=0.01 data.max_length=48 eval.every=80steps"
    return train(*recipe(root, "ner"), f"data.root={folder}/data", *settings.split(), f"run.dir={folder}/run")


def spans_of(entities):
    return [[entity["start"], entity["end"], entity["label"]] for entity in entities]


def test_the_scores_are_seqevals(run):
    assert cli("eval", run, "--save", "rows.jsonl") == 0
    actual, predicted = [], []
    for (tokens, _), line in zip(HELD_OUT, Path("rows.jsonl").read_text().splitlines(), strict=True):
        row = json.loads(line)
        starts = [0, *itertools.accumulate(len(token) + 1 for token in tokens)]
        tags = ["O"] * len(tokens)
        for start, end, label in spans_of(row["entities"]):
            first, after = starts.index(start), starts.index(end + 1)
            tags[first:after] = [f"B-{label}", *[f"I-{label}"] * (after - first - 1)]
        actual.append(row["tags"])
        predicted.append(tags)
    logged = rows(run)[-1]
    assert 0.5 < logged["val/f1"] < 1
    for name in "f1", "precision", "recall":
        assert logged[f"val/{name}"] == pytest.approx(getattr(seqeval, f"{name}_score")(actual, predicted))


def test_the_report_marks_missed_and_false_entities(run):
    marked = set(re.findall(r'<mark title="(\w+)"[^>]*>([^<]*)', (run / "report.html").read_text()))
    text, (*_, (start, end, _)) = with_spans(*next(one for one in HELD_OUT[::3] if one[1][-1].startswith("I")))
    assert {("false", text[start:end]), ("missed", text[start:end].rpartition(" ")[0])} <= marked


def test_a_text_of_many_windows_loses_no_entity(root, run):
    sentence = [[item for part in parts for item in part] for parts in zip(*HELD_OUT, strict=True)]
    text, spans = with_spans(*sentence)
    data = load(root, write_conll("long.conll", [sentence]), max_length=16)
    assert whole(data.train)["meta"]["length"][0] > 5 * 48
    assert contents(data) == [(text, spans)]
    assert [list(entity.span) for entity in trainkit.load(run)(text).entities] == spans


def test_predict_gives_spans_of_the_raw_text_that_training_reads_back(root, run):
    texts = [with_spans(*sentence) for sentence in HELD_OUT[:3]]
    write_csv("new.csv", [(0, texts[0][0]), (1, " "), (2, texts[1][0]), (3, texts[2][0])], ("id", "text"))
    assert cli("predict", run, "new.csv", "--output", "out.jsonl") == 1
    first, empty, *others = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert "empty" in empty["problem"]
    assert [(row["text"], spans_of(row["entities"])) for row in (first, *others)] == texts
    assert all(0.5 < one["confidence"] <= 1 for one in first["entities"])

    assert cli("predict", run, "new.csv", "--output", "out.csv") == 1
    assert next(csv.reader(Path("out.csv").read_text().splitlines())) == ["id", "text", "entities", "problem"]
    assert contents(load(root, "out.csv", skip_unreadable=True)) == texts


def test_exports_find_the_same_entities(run):
    texts = [" ".join(tokens) for tokens, _ in HELD_OUT[:8]]
    assert cli("export", run, "--format", "hf", "--output", "out") == 0
    pipeline = transformers.pipeline("token-classification", "out", aggregation_strategy="simple", device="cpu")
    for text, result in zip(texts, trainkit.load(run)(texts), strict=True):
        found = [(text[one["start"] : one["end"]].strip(), one["entity_group"]) for one in pipeline(text)]
        assert found == [(entity.text, entity.label) for entity in result.entities] != []

    assert cli("export", run, "--output", "model.onnx") == 0
    batch = pipeline.tokenizer(texts, padding=True, return_tensors="pt")
    (scores,) = onnxruntime.InferenceSession("model.onnx").run(None, {name: one.numpy() for name, one in batch.items()})
    assert_same(torch.from_numpy(scores), pipeline.model(**batch).logits.detach(), 1e-4)
