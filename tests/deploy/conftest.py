import pytest

from tests.deploy.making import IMAGES, SEGMENTER
from tests.detection.making import TINY, export, scenes
from tests.photos.making import make_scenes
from tests.support import make_scans, train
from tests.text import making


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("deploy")


@pytest.fixture(scope="session")
def photos(home):
    return make_scenes(home / "photos", count=30)


@pytest.fixture(scope="session")
def classifier(home, photos):
    settings = ["trainer.steps=40", "task.label_smoothing=0.3", "data.val_fraction=0.3"]
    return train(*IMAGES, f"data.root={photos}", *settings, f"run.dir={home}/classifier")


@pytest.fixture(scope="session")
def segmenter(home):
    return train(*SEGMENTER, f"data.root={make_scans(home / 'scans')}", "trainer.steps=3", f"run.dir={home}/segmenter")


@pytest.fixture(scope="session")
def boxes(home):
    return export(home / "boxes", "roboflow coco", scenes(train=24, val=7))


@pytest.fixture(scope="session")
def detector(home, boxes):
    settings = ["trainer.steps=100", "optimizer.lr=0.01", "task.max_boxes=12", "eval.every=50steps"]
    return train(*TINY, f"data.root={boxes}", *settings, f"run.dir={home}/detector")


@pytest.fixture(scope="session")
def texts(home):
    return making.make_everything(home / "texts")


@pytest.fixture(scope="session")
def text_classifier(home, texts):
    return train(*making.recipe(texts, "text_classify"), f"run.dir={home}/text_classifier")


@pytest.fixture(scope="session")
def chat_model(home, texts):
    return train(*making.recipe(texts, "sft"), f"run.dir={home}/chat_model")


@pytest.fixture(scope="session")
def pair_classifier(home, texts):
    rows = [(text, text[::-1], label) for text, label in making.labelled()]
    table = making.write_csv(home / "nli.csv", rows, ("premise", "hypothesis", "label"))
    return train(*making.recipe(texts, "text_classify"), f"data.root={table}", f"run.dir={home}/pair_classifier")
