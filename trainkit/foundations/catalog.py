"""The built-in components, by kind and short name. None is imported until it is used."""

BUILT_IN: dict[str, dict[str, str]] = {
    "model": {
        "cnn": "trainkit.models.cnn.CNN",
        "mlp": "trainkit.models.mlp.MLP",
        "torchvision": "trainkit.models.from_torchvision.torchvision_model",
        "timm": "trainkit.models.from_timm.timm_model",
        "fpn": "trainkit.models.fpn.FPN",
        "anchor_free": "trainkit.models.detection.anchor_free.AnchorFree",
        "torchvision_detector": "trainkit.models.detection.from_torchvision.torchvision_detector",
        "hf_detector": "trainkit.models.hf.detector.hf_detector",
        "generator": "trainkit.models.generator.Generator",
        "gpt": "trainkit.models.gpt.GPT",
        "whisper": "trainkit.models.whisper.Whisper",
        "hf": "trainkit.models.hf.hf_model",
    },
    "data": {
        "digits": "trainkit.data.benchmarks.digits",
        "mnist": "trainkit.data.benchmarks.mnist",
        "fashion_mnist": "trainkit.data.benchmarks.fashion_mnist",
        "cifar10": "trainkit.data.benchmarks.cifar10",
        "cifar100": "trainkit.data.benchmarks.cifar100",
        "folder": "trainkit.data.files.folder.Folder",
        "manifest": "trainkit.data.files.manifest.Manifest",
        "masks": "trainkit.data.files.masks.Masks",
        "boxes": "trainkit.data.boxes.source.Boxes",
        "regression": "trainkit.data.files.regression.Regression",
        "shards": "trainkit.data.shards.images.Shards",
        "labelled_text": "trainkit.data.text.labelled.LabelledText",
        "corpus": "trainkit.data.text.corpus.Corpus",
        "chats": "trainkit.data.text.chats.Chats",
        "preferences": "trainkit.data.text.preferences.Preferences",
        "entities": "trainkit.data.text.entities.EntityTexts",
        "entity_shards": "trainkit.data.shards.entities.EntityShards",
        "labelled_text_shards": "trainkit.data.shards.text.LabelledTextShards",
        "corpus_shards": "trainkit.data.shards.text.CorpusShards",
        "chat_shards": "trainkit.data.shards.text.ChatShards",
        "pairs": "trainkit.data.text.pairs.TextPairs",
        "audio": "trainkit.data.audio.source.AudioSource",
        "custom": "trainkit.data.custom.custom",
    },
    "task": {
        "classification": "trainkit.tasks.classification.Classification",
        "segmentation": "trainkit.tasks.segmentation.Segmentation",
        "detection": "trainkit.tasks.detection.task.Detection",
        "regression": "trainkit.tasks.regression.Regression",
        "text_classification": "trainkit.tasks.text.classification.TextClassification",
        "token_classification": "trainkit.tasks.text.token_classification.TokenClassification",
        "language_model": "trainkit.tasks.text.language_model.LanguageModel",
        "supervised": "trainkit.tasks.supervised.Supervised",
        "module": "trainkit.tasks.module.ModuleTask",
        "embed": "trainkit.recipes.embed.Embed",
        "gan": "trainkit.recipes.gan.Gan",
        "distill": "trainkit.recipes.distill.Distill",
        "dpo": "trainkit.recipes.dpo.DPO",
        "simclr": "trainkit.recipes.simclr.SimCLR",
    },
    "input": {
        "images": "trainkit.data.inputs.images.Images",
        "tensors": "trainkit.data.inputs.tensors.Tensors",
        "texts": "trainkit.data.inputs.texts.Texts",
        "whole_texts": "trainkit.data.inputs.whole_texts.WholeTexts",
        "prompts": "trainkit.data.inputs.texts.Prompts",
        "chat_prompts": "trainkit.data.inputs.texts.ChatPrompts",
        "embedded_texts": "trainkit.data.inputs.embedded_texts.EmbeddedTexts",
        "audio": "trainkit.data.inputs.audio.AudioClips",
        "noise": "trainkit.recipes.gan.Noise",
    },
    "output": {
        "classes": "trainkit.outputs.classes.Classes",
        "masks": "trainkit.outputs.masks.Masks",
        "boxes": "trainkit.outputs.boxes.Boxes",
        "values": "trainkit.outputs.values.Values",
        "entities": "trainkit.outputs.entities.Entities",
        "generated": "trainkit.outputs.generation.Generated",
        "vectors": "trainkit.recipes.embed.Vectors",
        "samples": "trainkit.recipes.gan.Samples",
        "features": "trainkit.recipes.simclr.Features",
    },
    "optimizer": {
        "sgd": "trainkit.optim.optimizers.sgd",
        "adam": "trainkit.optim.optimizers.adam",
        "adamw": "trainkit.optim.optimizers.adamw",
        "rmsprop": "trainkit.optim.optimizers.rmsprop",
        "muon": "trainkit.optim.muon.Muon",
    },
    "schedule": {
        "constant": "trainkit.optim.curves.Constant",
        "step": "trainkit.optim.curves.Step",
        "linear": "trainkit.optim.curves.Linear",
        "cosine": "trainkit.optim.curves.Cosine",
        "exp": "trainkit.optim.curves.Exp",
        "rel_exp": "trainkit.optim.curves.RelExp",
        "poly": "trainkit.optim.curves.Poly",
        "one_cycle": "trainkit.optim.curves.OneCycle",
        "plateau": "trainkit.optim.curves.Plateau",
    },
    "hook": {
        "console": "trainkit.hooks.console.Console",
        "tensorboard": "trainkit.hooks.tensorboard.TensorBoard",
        "best": "trainkit.hooks.best.Best",
        "ema": "trainkit.hooks.ema.EMA",
        "precise_bn": "trainkit.hooks.precise_bn.PreciseBN",
        "early_stop": "trainkit.hooks.early_stop.EarlyStop",
        "hard_negatives": "trainkit.recipes.embed.HardNegatives",
        "norms": "trainkit.hooks.norms.Norms",
        "profiler": "trainkit.hooks.profiler.Profiler",
        "mlflow": "trainkit.hooks.trackers.hooks.MLflow",
        "wandb": "trainkit.hooks.trackers.hooks.WandB",
    },
    "loss": {
        "cross_entropy": "torch.nn.CrossEntropyLoss",
        "bce": "torch.nn.BCEWithLogitsLoss",
        "mse": "torch.nn.MSELoss",
        "l1": "torch.nn.L1Loss",
        "huber": "torch.nn.HuberLoss",
    },
    "metric": {
        "accuracy": "trainkit.metrics.classification.Accuracy",
        "f1": "trainkit.metrics.classification.F1",
        "confusion": "trainkit.metrics.classification.Confusion",
        "iou": "trainkit.metrics.classification.IoU",
        "multi_label": "trainkit.metrics.classification.MultiLabel",
        "mae": "trainkit.metrics.regression.MAE",
        "rmse": "trainkit.metrics.regression.RMSE",
        "r2": "trainkit.metrics.regression.R2",
        "roc_auc": "trainkit.metrics.whole_set.RocAuc",
        "average_precision": "trainkit.metrics.whole_set.AveragePrecision",
        "sample_mean": "trainkit.metrics.adapters.SampleMean",
        "whole_set": "trainkit.metrics.whole_set.WholeSet",
    },
}

COLUMNS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("folder", "manifest", "shards"), ("image", "label")),
    **dict.fromkeys(("digits", "mnist", "fashion_mnist", "cifar10", "cifar100"), ("image", "label")),
    "masks": ("image", "mask"),
    "boxes": ("image", "boxes"),
    "regression": ("image", "values"),
    "labelled_text": ("text", "label"),
    "entities": ("text", "entities"),
    "corpus": ("text", "next_tokens"),
    "chats": ("text", "next_tokens"),
    "preferences": ("text", "preference"),
    "pairs": ("text", "document"),
    "audio": ("audio", "label"),
    "custom": ("label", "mask"),  # either may be what the user's samples hold
}
"""What each data source gives, in the terms of `Task.columns`. An error suggests the first that suit."""

IN_SHARDS = {
    "labelled_text": "labelled_text_shards",
    "entities": "entity_shards",
    "chats": "chat_shards",
    "corpus": "corpus_shards",
}
"""What `data=shards` means in place of each of these."""

DATA_OF_TASKS = {
    "text_classification": "labelled_text",
    "token_classification": "entities",
    "language_model": "corpus",
}
"""For a command that names only the task and `data=shards`. It is composed before any task is imported."""

HEADS = {
    "image-classification": "trainkit.models.hf.images.ImageClassifier",
    "text-classification": "trainkit.models.hf.text.TextClassifier",
    "token-classification": "trainkit.models.hf.tokens.TokenClassifier",
    "feature-extraction": "trainkit.models.hf.embeddings.TextEmbedder",
    "text-generation": "trainkit.models.hf.text.CausalLM",
}
"""Of `model=hf`, by `Task.model_head`. The names are those of transformers' pipelines."""

SUBJECTS = {
    "images": "trainkit.workflows.audit.subjects.Images",
    "texts": "trainkit.workflows.audit.subjects.Texts",
    "audio": "trainkit.workflows.audit.clips.Clips",
}
"""What `audit` knows of each kind of input."""

SAMPLE_DATA = {
    **dict.fromkeys(("probe", "finetune", "gan", "simclr"), "trainkit.data.generated.images.classes"),
    "segment": "trainkit.data.generated.images.masks",
    "detect": "trainkit.data.generated.images.boxes",
    "regress": "trainkit.data.generated.images.numbers",
    "text_classify": "trainkit.data.generated.texts.labelled",
    "ner": "trainkit.data.generated.texts.entities",
    "embed": "trainkit.data.generated.texts.pairs",
    "sft": "trainkit.data.generated.texts.chats",
    "dpo": "trainkit.data.generated.texts.preferences",
    "char_gpt": "trainkit.data.generated.texts.corpus",
    "audio": "trainkit.data.generated.sounds.clips",
}
"""The function with which `trainkit sample` writes data for each experiment."""
