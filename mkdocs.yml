site_name: trainkit
site_description: Train PyTorch models from your own files, with exact resume and honest scores.

theme:
  name: material
  font: false # the site then loads nothing from other hosts
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

nav:
  - Getting started:
      - index.md
      - installation.md
      - tutorial.md
  - Tasks:
      - tasks/image-classification.md
      - tasks/segmentation.md
      - tasks/detection.md
      - tasks/regression.md
      - tasks/text-classification.md
      - tasks/ner.md
      - tasks/embeddings.md
      - tasks/chat.md
      - tasks/preferences.md
      - tasks/language-model.md
      - tasks/audio.md
      - tasks/distillation.md
      - tasks/gan.md
      - tasks/simclr.md
  - How-to:
      - how-to/training.md
      - how-to/audit.md
      - how-to/evaluate.md
      - how-to/predict.md
      - how-to/deploy.md
      - how-to/own-project.md
      - how-to/add-a-task.md
      - how-to/from-lightning.md
      - how-to/from-hugging-face.md
      - how-to/from-ultralytics.md
      - how-to/debugging.md
      - how-to/out-of-memory.md
      - how-to/multi-gpu.md
      - how-to/cloud.md
      - how-to/sweeps.md
      - how-to/trackers.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/experiments.md
      - reference/data-sources.md
      - reference/components.md
      - reference/python.md
      - reference/data-formats.md
      - reference/run-folder.md
      - reference/exports.md
      - reference/limits.md
      - performance.md
  - Concepts:
      - concepts/resume.md
      - concepts/scores.md
      - concepts/trust.md
      - architecture.md
