names:
  trainkit: [Data, Hook, Interrupted, Metric, Task, Trainer, TrainingError, UsageError, __version__, load, register, train]
  trainkit.hooks: [EMA, Best, Console, EarlyStop, PreciseBN, Profiler, TensorBoard]
  trainkit.optim: [OptimizerRecipe, Schedule]
  trainkit.tasks: [Classification, ModuleTask, Segmentation, Supervised]
members:
  Hook: [logs, setup, before_train, before_epoch, before_step, prepare_batch, after_backward, optimizer_step, after_step,
    after_epoch, before_eval, after_eval_step, after_eval, on_log, after_checkpoint, before_finish, after_train, close, state_dict,
    load_state_dict]
  Metric: [update, state_dict, merge, compute]
  Task: [monitor, calls_forward, train_step, eval_step, count_targets, metrics, draw]
signatures:
  trainkit.Data:
    train: {kind: positional_or_keyword, position: 0}
    val: {kind: positional_or_keyword, position: 1, default: 'null'}
    test: {kind: positional_or_keyword, position: 2, default: 'null'}
    batch_size: {kind: keyword_only, default: '64'}
    workers: {kind: keyword_only, default: '0'}
    drop_last: {kind: keyword_only, default: 'false'}
    shuffle: {kind: keyword_only, default: 'true'}
    balance: {kind: keyword_only, default: 'false'}
    repeats: {kind: keyword_only, default: '1'}
    classes: {kind: keyword_only, default: 'null'}
    collate: {kind: keyword_only, default: 'null'}
    self_sharded: {kind: keyword_only, default: 'false'}
    info: {kind: keyword_only, default: '"<factory>"'}
  trainkit.Hook: {}
  trainkit.Interrupted:
    exit_status: {kind: positional_or_keyword, position: 0}
  trainkit.Metric: {}
  trainkit.Task:
    '*': {kind: var_positional}
    '**': {kind: var_keyword}
  trainkit.Trainer:
    model: {kind: positional_or_keyword, position: 0}
    data: {kind: positional_or_keyword, position: 1}
    task: {kind: keyword_only, default: 'null'}
    optimizer: {kind: keyword_only, default: 'null'}
    schedule: {kind: keyword_only, default: 'null'}
    hooks: {kind: keyword_only, default: '[]'}
    run_dir: {kind: keyword_only, default: 'null'}
    '**': {kind: var_keyword}
  trainkit.TrainingError: {}
  trainkit.UsageError: {}
  trainkit.load:
    path: {kind: positional_or_keyword, position: 0}
    weights: {kind: keyword_only, default: 'null'}
    device: {kind: keyword_only, default: '"auto"'}
    trust: {kind: keyword_only, default: 'false'}
  trainkit.register:
    kind: {kind: positional_or_keyword, position: 0}
    name: {kind: positional_or_keyword, position: 1}
  trainkit.train:
    overrides: {kind: positional_or_keyword, position: 0, default: '[]'}
    config_dir: {kind: keyword_only, default: 'null'}
    config_name: {kind: keyword_only, default: 'null'}
  trainkit.hooks.EMA:
    decay: {kind: positional_or_keyword, position: 0, default: '0.999'}
    warmup: {kind: positional_or_keyword, position: 1, default: 'true'}
    every: {kind: positional_or_keyword, position: 2, default: '"1steps"'}
    buffers: {kind: positional_or_keyword, position: 3, default: '"average"'}
  trainkit.hooks.Best:
    compare: {kind: positional_or_keyword, position: 0, default: 'null'}
  trainkit.hooks.Console:
    verbosity: {kind: positional_or_keyword, position: 0, default: '"normal"'}
  trainkit.hooks.EarlyStop:
    patience: {kind: positional_or_keyword, position: 0, default: '5'}
    min_delta: {kind: positional_or_keyword, position: 1, default: '0.0'}
  trainkit.hooks.PreciseBN:
    samples: {kind: positional_or_keyword, position: 0, default: '2048'}
    every: {kind: positional_or_keyword, position: 1, default: '1'}
  trainkit.hooks.Profiler:
    skip: {kind: positional_or_keyword, position: 0, default: '5'}
    steps: {kind: positional_or_keyword, position: 1, default: '5'}
    rows: {kind: positional_or_keyword, position: 2, default: '12'}
  trainkit.hooks.TensorBoard:
    summary: {kind: positional_or_keyword, position: 0, default: '"mean"'}
    pictures: {kind: positional_or_keyword, position: 1, default: 'true'}
  trainkit.optim.OptimizerRecipe:
    target: {kind: positional_or_keyword, position: 0, default: '"sgd"'}
    '**': {kind: var_keyword}
  trainkit.optim.Schedule:
    target: {kind: positional_or_keyword, position: 0, default: '"constant"'}
    '**': {kind: var_keyword}
  trainkit.tasks.Classification:
    classes: {kind: positional_or_keyword, position: 0, default: 'null'}
    class_counts: {kind: positional_or_keyword, position: 1, default: 'null'}
    multi_label: {kind: positional_or_keyword, position: 2, default: 'false'}
    preprocessing: {kind: positional_or_keyword, position: 3, default: 'null'}
    label_smoothing: {kind: positional_or_keyword, position: 4, default: '0.0'}
    class_weights: {kind: positional_or_keyword, position: 5, default: 'null'}
    mixup: {kind: positional_or_keyword, position: 6, default: '0.0'}
    cutmix: {kind: positional_or_keyword, position: 7, default: '0.0'}
    metrics: {kind: positional_or_keyword, position: 8, default: '[]'}
    train_metrics: {kind: positional_or_keyword, position: 9, default: 'false'}
  trainkit.tasks.ModuleTask:
    metrics: {kind: positional_or_keyword, position: 0, default: '[]'}
    classes: {kind: positional_or_keyword, position: 1, default: 'null'}
  trainkit.tasks.Segmentation:
    classes: {kind: positional_or_keyword, position: 0}
    class_counts: {kind: positional_or_keyword, position: 1, default: 'null'}
    preprocessing: {kind: positional_or_keyword, position: 2, default: 'null'}
    cross_entropy: {kind: positional_or_keyword, position: 3, default: '1.0'}
    dice: {kind: positional_or_keyword, position: 4, default: '1.0'}
    aux: {kind: positional_or_keyword, position: 5, default: '0.4'}
    class_weights: {kind: positional_or_keyword, position: 6, default: 'null'}
    metrics: {kind: positional_or_keyword, position: 7, default: '[]'}
  trainkit.tasks.Supervised:
    losses: {kind: positional_or_keyword, position: 0, default: 'null'}
    metrics: {kind: positional_or_keyword, position: 1, default: '[]'}
    train_metrics: {kind: positional_or_keyword, position: 2, default: 'false'}
    input_key: {kind: positional_or_keyword, position: 3, default: 'null'}
    target_key: {kind: positional_or_keyword, position: 4, default: 'null'}
    classes: {kind: positional_or_keyword, position: 5, default: 'null'}
    multi_label: {kind: positional_or_keyword, position: 6, default: 'false'}
  trainkit.Trainer.fit:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Trainer.evaluate:
    self: {kind: positional_or_keyword, position: 0}
    split: {kind: positional_or_keyword, position: 1, default: '"val"'}
  trainkit.Trainer.on:
    self: {kind: positional_or_keyword, position: 0}
    event: {kind: positional_or_keyword, position: 1}
    callback: {kind: positional_or_keyword, position: 2}
    replace: {kind: positional_or_keyword, position: 3, default: 'false'}
  trainkit.Trainer.stop:
    self: {kind: positional_or_keyword, position: 0}
    reason: {kind: positional_or_keyword, position: 1}
  trainkit.Trainer.log:
    self: {kind: positional_or_keyword, position: 0}
    values: {kind: positional_or_keyword, position: 1}
  trainkit.Trainer.log_image:
    self: {kind: positional_or_keyword, position: 0}
    name: {kind: positional_or_keyword, position: 1}
    image: {kind: positional_or_keyword, position: 2}
  trainkit.Trainer.save_weights:
    self: {kind: positional_or_keyword, position: 0}
    name: {kind: positional_or_keyword, position: 1}
    model: {kind: positional_or_keyword, position: 2, default: 'null'}
  trainkit.Hook.setup:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_train:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_epoch:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_step:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.prepare_batch:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_backward:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.optimizer_step:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_step:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_epoch:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_eval:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_eval_step:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_eval:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.on_log:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_checkpoint:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_finish:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_train:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.close:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.state_dict:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Hook.load_state_dict:
    self: {kind: positional_or_keyword, position: 0}
    state: {kind: positional_or_keyword, position: 1}
  trainkit.Metric.update:
    self: {kind: positional_or_keyword, position: 0}
    record: {kind: positional_or_keyword, position: 1}
  trainkit.Metric.state_dict:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Metric.merge:
    self: {kind: positional_or_keyword, position: 0}
    state: {kind: positional_or_keyword, position: 1}
  trainkit.Metric.compute:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Task.train_step:
    self: {kind: positional_or_keyword, position: 0}
    model: {kind: positional_or_keyword, position: 1}
    batch: {kind: positional_or_keyword, position: 2}
  trainkit.Task.eval_step:
    self: {kind: positional_or_keyword, position: 0}
    model: {kind: positional_or_keyword, position: 1}
    batch: {kind: positional_or_keyword, position: 2}
  trainkit.Task.count_targets:
    self: {kind: positional_or_keyword, position: 0}
    model: {kind: positional_or_keyword, position: 1}
    batch: {kind: positional_or_keyword, position: 2}
  trainkit.Task.metrics:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Task.draw:
    self: {kind: positional_or_keyword, position: 0}
    record: {kind: positional_or_keyword, position: 1}
components:
  model cnn:
    path: trainkit.models.cnn.CNN
    arguments:
      input_shape: {kind: positional_or_keyword, position: 0}
      num_classes: {kind: positional_or_keyword, position: 1}
      channels: {kind: positional_or_keyword, position: 2, default: '[16, 32, 32, 64]'}
      pool_after: {kind: positional_or_keyword, position: 3, default: '[1, 3]'}
      grid: {kind: positional_or_keyword, position: 4, default: '8'}
      hidden: {kind: positional_or_keyword, position: 5, default: '128'}
      dropout: {kind: positional_or_keyword, position: 6, default: '0.1'}
      activation: {kind: positional_or_keyword, position: 7, default: '"relu"'}
  model mlp:
    path: trainkit.models.mlp.MLP
    arguments:
      input_shape: {kind: positional_or_keyword, position: 0}
      num_classes: {kind: positional_or_keyword, position: 1}
      hidden: {kind: positional_or_keyword, position: 2, default: '[128]'}
      dropout: {kind: positional_or_keyword, position: 3, default: '0.0'}
      batch_norm: {kind: positional_or_keyword, position: 4, default: 'false'}
  model torchvision:
    path: trainkit.models.from_torchvision.torchvision_model
    arguments:
      num_classes: {kind: positional_or_keyword, position: 0}
      in_channels: {kind: positional_or_keyword, position: 1, default: '3'}
      input_shape: {kind: positional_or_keyword, position: 2, default: 'null'}
      restoring: {kind: positional_or_keyword, position: 3, default: 'false'}
      name: {kind: positional_or_keyword, position: 4, default: '"resnet18"'}
      pretrained: {kind: positional_or_keyword, position: 5, default: 'false'}
      weights: {kind: positional_or_keyword, position: 6, default: 'null'}
      options: {kind: positional_or_keyword, position: 7, default: 'null'}
  model timm:
    path: trainkit.models.from_timm.timm_model
    arguments:
      num_classes: {kind: positional_or_keyword, position: 0}
      in_channels: {kind: positional_or_keyword, position: 1, default: '3'}
      input_shape: {kind: positional_or_keyword, position: 2, default: 'null'}
      restoring: {kind: positional_or_keyword, position: 3, default: 'false'}
      name: {kind: positional_or_keyword, position: 4, default: '"resnet18.a1_in1k"'}
      pretrained: {kind: positional_or_keyword, position: 5, default: 'true'}
      weights: {kind: positional_or_keyword, position: 6, default: 'null'}
      options: {kind: positional_or_keyword, position: 7, default: 'null'}
  model fpn:
    path: trainkit.models.fpn.FPN
    arguments:
      num_classes: {kind: positional_or_keyword, position: 0}
      in_channels: {kind: positional_or_keyword, position: 1, default: '3'}
      restoring: {kind: positional_or_keyword, position: 2, default: 'false'}
      name: {kind: positional_or_keyword, position: 3, default: '"resnet18.a1_in1k"'}
      pretrained: {kind: positional_or_keyword, position: 4, default: 'true'}
      weights: {kind: positional_or_keyword, position: 5, default: 'null'}
      width: {kind: positional_or_keyword, position: 6, default: '64'}
      dropout: {kind: positional_or_keyword, position: 7, default: '0.1'}
      auxiliary: {kind: positional_or_keyword, position: 8, default: 'true'}
      options: {kind: positional_or_keyword, position: 9, default: 'null'}
  data digits:
    path: trainkit.data.benchmarks.digits
    arguments:
      val_fraction: {kind: positional_or_keyword, position: 0, default: '0.2'}
      crop_padding: {kind: positional_or_keyword, position: 1, default: '0'}
      erase: {kind: positional_or_keyword, position: 2, default: '0.0'}
      image_size: {kind: positional_or_keyword, position: 3, default: 'null'}
  data mnist:
    path: trainkit.data.benchmarks.mnist
    arguments:
      root: {kind: positional_or_keyword, position: 0, default: '"datasets"'}
      val_fraction: {kind: positional_or_keyword, position: 1, default: '0.0'}
      crop_padding: {kind: positional_or_keyword, position: 2, default: '1'}
      flip: {kind: positional_or_keyword, position: 3, default: 'false'}
      color_jitter: {kind: positional_or_keyword, position: 4, default: '0.0'}
      erase: {kind: positional_or_keyword, position: 5, default: '0.0'}
      image_size: {kind: positional_or_keyword, position: 6, default: 'null'}
  data fashion_mnist:
    path: trainkit.data.benchmarks.fashion_mnist
    arguments:
      root: {kind: positional_or_keyword, position: 0, default: '"datasets"'}
      val_fraction: {kind: positional_or_keyword, position: 1, default: '0.0'}
      crop_padding: {kind: positional_or_keyword, position: 2, default: '1'}
      flip: {kind: positional_or_keyword, position: 3, default: 'true'}
      color_jitter: {kind: positional_or_keyword, position: 4, default: '0.0'}
      erase: {kind: positional_or_keyword, position: 5, default: '0.0'}
      image_size: {kind: positional_or_keyword, position: 6, default: 'null'}
  data cifar10:
    path: trainkit.data.benchmarks.cifar10
    arguments:
      root: {kind: positional_or_keyword, position: 0, default: '"datasets"'}
      val_fraction: {kind: positional_or_keyword, position: 1, default: '0.0'}
      crop_padding: {kind: positional_or_keyword, position: 2, default: '4'}
      flip: {kind: positional_or_keyword, position: 3, default: 'true'}
      color_jitter: {kind: positional_or_keyword, position: 4, default: '0.0'}
      erase: {kind: positional_or_keyword, position: 5, default: '0.0'}
      image_size: {kind: positional_or_keyword, position: 6, default: 'null'}
  data cifar100:
    path: trainkit.data.benchmarks.cifar100
    arguments:
      root: {kind: positional_or_keyword, position: 0, default: '"datasets"'}
      val_fraction: {kind: positional_or_keyword, position: 1, default: '0.0'}
      crop_padding: {kind: positional_or_keyword, position: 2, default: '4'}
      flip: {kind: positional_or_keyword, position: 3, default: 'true'}
      color_jitter: {kind: positional_or_keyword, position: 4, default: '0.0'}
      erase: {kind: positional_or_keyword, position: 5, default: '0.0'}
      image_size: {kind: positional_or_keyword, position: 6, default: 'null'}
  data folder:
    path: trainkit.data.files.folder.Folder
    arguments:
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      channels: {kind: keyword_only, default: '3'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'true'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      cache: {kind: keyword_only, default: 'true'}
      cache_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
      classes: {kind: keyword_only, default: 'null'}
      image_size: {kind: keyword_only, default: 'null'}
      train_size: {kind: keyword_only, default: 'null'}
      crop_fraction: {kind: keyword_only, default: 'null'}
      crop_area: {kind: keyword_only, default: '[0.35, 1.0]'}
      crop_aspect: {kind: keyword_only, default: '[0.75, 1.3333]'}
      resolution: {kind: keyword_only, default: '"auto"'}
      root: {kind: keyword_only}
  data manifest:
    path: trainkit.data.files.manifest.Manifest
    arguments:
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      channels: {kind: keyword_only, default: '3'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'true'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      cache: {kind: keyword_only, default: 'true'}
      cache_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
      classes: {kind: keyword_only, default: 'null'}
      image_size: {kind: keyword_only, default: 'null'}
      train_size: {kind: keyword_only, default: 'null'}
      crop_fraction: {kind: keyword_only, default: 'null'}
      crop_area: {kind: keyword_only, default: '[0.35, 1.0]'}
      crop_aspect: {kind: keyword_only, default: '[0.75, 1.3333]'}
      resolution: {kind: keyword_only, default: '"auto"'}
      labels: {kind: keyword_only, default: '"labels.csv"'}
      root: {kind: keyword_only, default: 'null'}
      path_column: {kind: keyword_only, default: 'null'}
      label_column: {kind: keyword_only, default: 'null'}
      split_column: {kind: keyword_only, default: 'null'}
      group_column: {kind: keyword_only, default: 'null'}
      multi_label: {kind: keyword_only, default: 'null'}
      label_separator: {kind: keyword_only, default: 'null'}
  data masks:
    path: trainkit.data.files.masks.Masks
    arguments:
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      channels: {kind: keyword_only, default: '3'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'true'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      cache: {kind: keyword_only, default: 'true'}
      cache_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
      root: {kind: keyword_only}
      classes: {kind: keyword_only, default: 'null'}
      ignore_index: {kind: keyword_only, default: 'null'}
      values: {kind: keyword_only, default: 'null'}
      image_size: {kind: keyword_only, default: '256'}
      scale: {kind: keyword_only, default: '[0.7, 1.4]'}
      resolution: {kind: keyword_only, default: '384'}
  data custom:
    path: trainkit.data.custom.custom
    arguments:
      train: {kind: positional_or_keyword, position: 0}
      val: {kind: positional_or_keyword, position: 1, default: 'null'}
      test: {kind: positional_or_keyword, position: 2, default: 'null'}
      classes: {kind: positional_or_keyword, position: 3, default: 'null'}
      num_classes: {kind: positional_or_keyword, position: 4, default: 'null'}
      collate: {kind: positional_or_keyword, position: 5, default: 'null'}
      self_sharded: {kind: positional_or_keyword, position: 6, default: 'false'}
  task classification:
    path: trainkit.tasks.classification.Classification
    arguments:
      classes: {kind: positional_or_keyword, position: 0, default: 'null'}
      class_counts: {kind: positional_or_keyword, position: 1, default: 'null'}
      multi_label: {kind: positional_or_keyword, position: 2, default: 'false'}
      preprocessing: {kind: positional_or_keyword, position: 3, default: 'null'}
      label_smoothing: {kind: positional_or_keyword, position: 4, default: '0.0'}
      class_weights: {kind: positional_or_keyword, position: 5, default: 'null'}
      mixup: {kind: positional_or_keyword, position: 6, default: '0.0'}
      cutmix: {kind: positional_or_keyword, position: 7, default: '0.0'}
      metrics: {kind: positional_or_keyword, position: 8, default: '[]'}
      train_metrics: {kind: positional_or_keyword, position: 9, default: 'false'}
  task segmentation:
    path: trainkit.tasks.segmentation.Segmentation
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
      class_counts: {kind: positional_or_keyword, position: 1, default: 'null'}
      preprocessing: {kind: positional_or_keyword, position: 2, default: 'null'}
      cross_entropy: {kind: positional_or_keyword, position: 3, default: '1.0'}
      dice: {kind: positional_or_keyword, position: 4, default: '1.0'}
      aux: {kind: positional_or_keyword, position: 5, default: '0.4'}
      class_weights: {kind: positional_or_keyword, position: 6, default: 'null'}
      metrics: {kind: positional_or_keyword, position: 7, default: '[]'}
  task supervised:
    path: trainkit.tasks.supervised.Supervised
    arguments:
      losses: {kind: positional_or_keyword, position: 0, default: 'null'}
      metrics: {kind: positional_or_keyword, position: 1, default: '[]'}
      train_metrics: {kind: positional_or_keyword, position: 2, default: 'false'}
      input_key: {kind: positional_or_keyword, position: 3, default: 'null'}
      target_key: {kind: positional_or_keyword, position: 4, default: 'null'}
      classes: {kind: positional_or_keyword, position: 5, default: 'null'}
      multi_label: {kind: positional_or_keyword, position: 6, default: 'false'}
  task module:
    path: trainkit.tasks.module.ModuleTask
    arguments:
      metrics: {kind: positional_or_keyword, position: 0, default: '[]'}
      classes: {kind: positional_or_keyword, position: 1, default: 'null'}
  optimizer sgd:
    path: trainkit.optim.optimizers.sgd
    arguments:
      params: {kind: positional_or_keyword, position: 0}
      model: {kind: positional_or_keyword, position: 1}
      lr: {kind: positional_or_keyword, position: 2, default: '0.1'}
      momentum: {kind: positional_or_keyword, position: 3, default: '0.9'}
      nesterov: {kind: positional_or_keyword, position: 4, default: 'true'}
      weight_decay: {kind: positional_or_keyword, position: 5, default: '0.0005'}
  optimizer adam:
    path: trainkit.optim.optimizers.adam
    arguments:
      params: {kind: positional_or_keyword, position: 0}
      model: {kind: positional_or_keyword, position: 1}
      lr: {kind: positional_or_keyword, position: 2, default: '0.001'}
      betas: {kind: positional_or_keyword, position: 3, default: '[0.9, 0.999]'}
      eps: {kind: positional_or_keyword, position: 4, default: 1e-08}
      weight_decay: {kind: positional_or_keyword, position: 5, default: '0.0'}
  optimizer adamw:
    path: trainkit.optim.optimizers.adamw
    arguments:
      params: {kind: positional_or_keyword, position: 0}
      model: {kind: positional_or_keyword, position: 1}
      lr: {kind: positional_or_keyword, position: 2, default: '0.001'}
      betas: {kind: positional_or_keyword, position: 3, default: '[0.9, 0.999]'}
      eps: {kind: positional_or_keyword, position: 4, default: 1e-08}
      weight_decay: {kind: positional_or_keyword, position: 5, default: '0.05'}
  optimizer rmsprop:
    path: trainkit.optim.optimizers.rmsprop
    arguments:
      params: {kind: positional_or_keyword, position: 0}
      lr: {kind: positional_or_keyword, position: 1, default: '0.001'}
      alpha: {kind: positional_or_keyword, position: 2, default: '0.99'}
      eps: {kind: positional_or_keyword, position: 3, default: 1e-08}
      momentum: {kind: positional_or_keyword, position: 4, default: '0.0'}
      weight_decay: {kind: positional_or_keyword, position: 5, default: '0.0'}
      centered: {kind: positional_or_keyword, position: 6, default: 'false'}
  optimizer muon:
    path: trainkit.optim.muon.Muon
    arguments:
      params: {kind: positional_or_keyword, position: 0}
      model: {kind: positional_or_keyword, position: 1}
      lr: {kind: positional_or_keyword, position: 2, default: '0.02'}
      momentum: {kind: positional_or_keyword, position: 3, default: '0.9'}
      weight_decay: {kind: positional_or_keyword, position: 4, default: '0.01'}
      adamw_lr: {kind: positional_or_keyword, position: 5, default: '0.003'}
      adamw_betas: {kind: positional_or_keyword, position: 6, default: '[0.9, 0.99]'}
  schedule constant:
    path: trainkit.optim.curves.Constant
    arguments: {}
  schedule step:
    path: trainkit.optim.curves.Step
    arguments:
      milestones: {kind: positional_or_keyword, position: 0, default: '[30, 60]'}
      gamma: {kind: positional_or_keyword, position: 1, default: '0.1'}
  schedule linear:
    path: trainkit.optim.curves.Linear
    arguments:
      min_factor: {kind: positional_or_keyword, position: 0, default: '0.0'}
  schedule cosine:
    path: trainkit.optim.curves.Cosine
    arguments:
      min_factor: {kind: positional_or_keyword, position: 0, default: '0.0'}
  schedule exp:
    path: trainkit.optim.curves.Exp
    arguments:
      gamma: {kind: positional_or_keyword, position: 0, default: '0.95'}
  schedule rel_exp:
    path: trainkit.optim.curves.RelExp
    arguments:
      min_factor: {kind: positional_or_keyword, position: 0, default: '0.01'}
  schedule poly:
    path: trainkit.optim.curves.Poly
    arguments:
      power: {kind: positional_or_keyword, position: 0, default: '0.9'}
      min_factor: {kind: positional_or_keyword, position: 1, default: '0.0'}
  schedule one_cycle:
    path: trainkit.optim.curves.OneCycle
    arguments:
      peak: {kind: positional_or_keyword, position: 0, default: '0.3'}
      start_factor: {kind: positional_or_keyword, position: 1, default: '0.04'}
      min_factor: {kind: positional_or_keyword, position: 2, default: '0.0'}
  schedule plateau:
    path: trainkit.optim.curves.Plateau
    arguments:
      gamma: {kind: positional_or_keyword, position: 0, default: '0.1'}
      patience: {kind: positional_or_keyword, position: 1, default: '3'}
      min_delta: {kind: positional_or_keyword, position: 2, default: '0.0'}
      min_factor: {kind: positional_or_keyword, position: 3, default: '0.0'}
  hook console:
    path: trainkit.hooks.console.Console
    arguments:
      verbosity: {kind: positional_or_keyword, position: 0, default: '"normal"'}
  hook tensorboard:
    path: trainkit.hooks.tensorboard.TensorBoard
    arguments:
      summary: {kind: positional_or_keyword, position: 0, default: '"mean"'}
      pictures: {kind: positional_or_keyword, position: 1, default: 'true'}
  hook best:
    path: trainkit.hooks.best.Best
    arguments:
      compare: {kind: positional_or_keyword, position: 0, default: 'null'}
  hook ema:
    path: trainkit.hooks.ema.EMA
    arguments:
      decay: {kind: positional_or_keyword, position: 0, default: '0.999'}
      warmup: {kind: positional_or_keyword, position: 1, default: 'true'}
      every: {kind: positional_or_keyword, position: 2, default: '"1steps"'}
      buffers: {kind: positional_or_keyword, position: 3, default: '"average"'}
  hook precise_bn:
    path: trainkit.hooks.precise_bn.PreciseBN
    arguments:
      samples: {kind: positional_or_keyword, position: 0, default: '2048'}
      every: {kind: positional_or_keyword, position: 1, default: '1'}
  hook early_stop:
    path: trainkit.hooks.early_stop.EarlyStop
    arguments:
      patience: {kind: positional_or_keyword, position: 0, default: '5'}
      min_delta: {kind: positional_or_keyword, position: 1, default: '0.0'}
  hook profiler:
    path: trainkit.hooks.profiler.Profiler
    arguments:
      skip: {kind: positional_or_keyword, position: 0, default: '5'}
      steps: {kind: positional_or_keyword, position: 1, default: '5'}
      rows: {kind: positional_or_keyword, position: 2, default: '12'}
  loss cross_entropy: {path: torch.nn.CrossEntropyLoss}
  loss bce: {path: torch.nn.BCEWithLogitsLoss}
  loss mse: {path: torch.nn.MSELoss}
  loss l1: {path: torch.nn.L1Loss}
  loss huber: {path: torch.nn.HuberLoss}
  metric accuracy:
    path: trainkit.metrics.classification.Accuracy
    arguments:
      top_k: {kind: positional_or_keyword, position: 0, default: '1'}
  metric f1:
    path: trainkit.metrics.classification.F1
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
  metric confusion:
    path: trainkit.metrics.classification.Confusion
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
  metric iou:
    path: trainkit.metrics.classification.IoU
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
  metric multi_label:
    path: trainkit.metrics.classification.MultiLabel
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
      threshold: {kind: positional_or_keyword, position: 1, default: '0.5'}
  metric mae:
    path: trainkit.metrics.regression.MAE
    arguments: {}
  metric rmse:
    path: trainkit.metrics.regression.RMSE
    arguments: {}
  metric r2:
    path: trainkit.metrics.regression.R2
    arguments: {}
  metric roc_auc:
    path: trainkit.metrics.whole_set.RocAuc
    arguments: {}
  metric average_precision:
    path: trainkit.metrics.whole_set.AveragePrecision
    arguments: {}
  metric whole_set:
    path: trainkit.metrics.whole_set.WholeSet
    arguments:
      function: {kind: positional_or_keyword, position: 0}
      keys: {kind: positional_or_keyword, position: 1, default: '["prediction", "target"]'}
      name: {kind: positional_or_keyword, position: 2, default: 'null'}
commands:
  train:
    argument 1: {values: '*', default: '[]', required: false}
    --config-dir: {values: null, default: 'null', required: false}
    -cd: {values: null, default: 'null', required: false}
    --config-name: {values: null, default: 'null', required: false}
    -cn: {values: null, default: 'null', required: false}
    --accept:
      values: null
      default: '[]'
      required: false
      choices: [optimizer, data]
    --multirun: {values: 0, default: 'false', required: false}
    -m: {values: 0, default: 'false', required: false}
    --cfg:
      values: null
      default: 'null'
      required: false
      choices: [job, hydra, all]
    -c:
      values: null
      default: 'null'
      required: false
      choices: [job, hydra, all]
    --package: {values: null, default: 'null', required: false}
    -p: {values: null, default: 'null', required: false}
    --resolve: {values: 0, default: 'false', required: false}
    --info:
      values: null
      default: 'null'
      required: false
      choices: [all, config, defaults, defaults-tree, plugins, searchpath]
    -i:
      values: null
      default: 'null'
      required: false
      choices: [all, config, defaults, defaults-tree, plugins, searchpath]
  resume:
    argument 1: {values: null, default: 'null', required: true}
    argument 2: {values: '*', default: '[]', required: false}
    --config-dir: {values: null, default: 'null', required: false}
    -cd: {values: null, default: 'null', required: false}
    --accept:
      values: null
      default: '[]'
      required: false
      choices: [optimizer, data]
    --trust: {values: 0, default: 'false', required: false}
  check:
    argument 1: {values: '*', default: '[]', required: false}
    --config-dir: {values: null, default: 'null', required: false}
    -cd: {values: null, default: 'null', required: false}
    --config-name: {values: null, default: 'null', required: false}
    -cn: {values: null, default: 'null', required: false}
    --output: {values: null, default: '"check.png"', required: false}
    -o: {values: null, default: '"check.png"', required: false}
  find-lr:
    argument 1: {values: '*', default: '[]', required: false}
    --config-dir: {values: null, default: 'null', required: false}
    -cd: {values: null, default: 'null', required: false}
    --config-name: {values: null, default: 'null', required: false}
    -cn: {values: null, default: 'null', required: false}
    --min-lr: {values: null, default: 1e-06, required: false}
    --max-lr: {values: null, default: '10.0', required: false}
    --steps: {values: null, default: '100', required: false}
    --output: {values: null, default: '"find-lr.png"', required: false}
    -o: {values: null, default: '"find-lr.png"', required: false}
  eval:
    argument 1: {values: null, default: 'null', required: true}
    --weights: {values: null, default: 'null', required: false}
    --trust: {values: 0, default: 'false', required: false}
    argument 2: {values: '*', default: '[]', required: false}
    --config-dir: {values: null, default: 'null', required: false}
    -cd: {values: null, default: 'null', required: false}
    --split:
      values: null
      default: 'null'
      required: false
      choices: [val, test, train]
    --flip: {values: 0, default: 'false', required: false}
    --save: {values: null, default: 'null', required: false}
    --json: {values: 0, default: 'false', required: false}
  predict:
    argument 1: {values: null, default: 'null', required: true}
    --weights: {values: null, default: 'null', required: false}
    --trust: {values: 0, default: 'false', required: false}
    argument 2: {values: +, default: 'null', required: true}
    --output: {values: null, default: 'null', required: true}
    -o: {values: null, default: 'null', required: true}
    --top-k: {values: null, default: 'null', required: false}
    --overlays: {values: 0, default: 'false', required: false}
    --batch-size: {values: null, default: 'null', required: false}
    --device: {values: null, default: '"auto"', required: false}
  export:
    argument 1: {values: null, default: 'null', required: true}
    --weights: {values: null, default: 'null', required: false}
    --trust: {values: 0, default: 'false', required: false}
    --format:
      values: null
      default: 'null'
      required: false
      choices: [onnx, pt2, safetensors]
    --output: {values: null, default: 'null', required: true}
    -o: {values: null, default: 'null', required: true}
    --input-shape: {values: null, default: 'null', required: false}
  compare:
    argument 1: {values: +, default: 'null', required: true}
    --metric: {values: null, default: 'null', required: false}
    --mode:
      values: null
      default: 'null'
      required: false
      choices: [min, max]
    --top: {values: null, default: '30', required: false}
    --output: {values: null, default: 'null', required: false}
    -o: {values: null, default: 'null', required: false}
    --json: {values: 0, default: 'false', required: false}
  report:
    argument 1: {values: null, default: 'null', required: true}
    --output: {values: null, default: 'null', required: false}
    -o: {values: null, default: 'null', required: false}
  list:
    argument 1: {values: '?', default: 'null', required: false}
    --import: {values: null, default: '[]', required: false}
  describe:
    argument 1: {values: null, default: 'null', required: true}
    argument 2: {values: null, default: 'null', required: true}
    --import: {values: null, default: '[]', required: false}
config:
  ? ''
  : [checkpoint, checkpoint.every, checkpoint.keep, data, data._target_, data.balance, data.batch_size, data.crop_padding,
    data.drop_last, data.erase, data.image_size, data.repeats, data.shuffle, data.val_fraction, data.workers, eval, eval.autocast,
    eval.batch_size, eval.every, eval.save, hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_,
    hooks.console.verbosity, hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary,
    imports, init_from, log, log.every, model, model._target_, model.activation, model.channels, model.dropout, model.grid,
    model.hidden, model.pool_after, monitor, monitor.metric, monitor.mode, optimizer, optimizer._target_, optimizer.base_batch_size,
    optimizer.groups, optimizer.lr, optimizer.momentum, optimizer.nesterov, optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay,
    run, run.dir, run.name, run.root, schedule, schedule._target_, schedule.min_factor, schedule.per_epoch, schedule.warmup,
    schedule.warmup_factor, seed, sweep, sweep.fail_fast, sweep.jobs, task, task._target_, task.class_weights, task.cutmix,
    task.label_smoothing, task.metrics, task.mixup, task.train_metrics, trainer, trainer.channels_last, trainer.clip_norm,
    trainer.compile, trainer.deterministic, trainer.device, trainer.epochs, trainer.max_skipped, trainer.micro_batch_size,
    trainer.on_nonfinite, trainer.precision, trainer.processes, trainer.steps, trainer.sync_bn, trainer.tf32, trainer.threads,
    trainer.time_limit]
  data=cifar10: [data, data._target_, data.balance, data.batch_size, data.color_jitter, data.crop_padding, data.drop_last,
    data.erase, data.flip, data.image_size, data.repeats, data.root, data.shuffle, data.val_fraction, data.workers]
  data=cifar100: [data, data._target_, data.balance, data.batch_size, data.color_jitter, data.crop_padding, data.drop_last,
    data.erase, data.flip, data.image_size, data.repeats, data.root, data.shuffle, data.val_fraction, data.workers]
  data=custom: [data, data._target_, data.balance, data.batch_size, data.classes, data.collate, data.drop_last, data.num_classes,
    data.repeats, data.self_sharded, data.shuffle, data.test, data.train, data.train._target_, data.val, data.workers]
  data=digits: [data, data._target_, data.balance, data.batch_size, data.crop_padding, data.drop_last, data.erase, data.image_size,
    data.repeats, data.shuffle, data.val_fraction, data.workers]
  data=fashion_mnist: [data, data._target_, data.balance, data.batch_size, data.color_jitter, data.crop_padding, data.drop_last,
    data.erase, data.flip, data.image_size, data.repeats, data.root, data.shuffle, data.val_fraction, data.workers]
  data=folder: [data, data._target_, data.balance, data.batch_size, data.cache, data.cache_dir, data.cache_limit_gb, data.channels,
    data.classes, data.color_jitter, data.crop_area, data.crop_aspect, data.crop_fraction, data.drop_last, data.erase, data.flip,
    data.fold, data.folds, data.image_size, data.max_pixels, data.mean, data.repeats, data.resolution, data.root, data.shuffle,
    data.skip_unreadable, data.split_seed, data.std, data.train_size, data.transforms, data.val_fraction, data.vertical_flip,
    data.workers]
  data=manifest: [data, data._target_, data.balance, data.batch_size, data.cache, data.cache_dir, data.cache_limit_gb, data.channels,
    data.classes, data.color_jitter, data.crop_area, data.crop_aspect, data.crop_fraction, data.drop_last, data.erase, data.flip,
    data.fold, data.folds, data.group_column, data.image_size, data.label_column, data.label_separator, data.labels, data.max_pixels,
    data.mean, data.multi_label, data.path_column, data.repeats, data.resolution, data.root, data.shuffle, data.skip_unreadable,
    data.split_column, data.split_seed, data.std, data.train_size, data.transforms, data.val_fraction, data.vertical_flip,
    data.workers]
  data=masks: [data, data._target_, data.balance, data.batch_size, data.cache, data.cache_dir, data.cache_limit_gb, data.channels,
    data.classes, data.color_jitter, data.drop_last, data.erase, data.flip, data.fold, data.folds, data.ignore_index, data.image_size,
    data.max_pixels, data.mean, data.repeats, data.resolution, data.root, data.scale, data.shuffle, data.skip_unreadable,
    data.split_seed, data.std, data.transforms, data.val_fraction, data.values, data.vertical_flip, data.workers]
  data=mnist: [data, data._target_, data.balance, data.batch_size, data.color_jitter, data.crop_padding, data.drop_last, data.erase,
    data.flip, data.image_size, data.repeats, data.root, data.shuffle, data.val_fraction, data.workers]
  experiment=cifar10: [data.color_jitter, data.flip, data.root, schedule.peak, schedule.start_factor]
  experiment=fashion: [data.color_jitter, data.flip, data.root, optimizer.adamw_betas, optimizer.adamw_lr]
  experiment=fashion_fast: [data.color_jitter, data.flip, data.root, optimizer.adamw_betas, optimizer.adamw_lr]
  experiment=finetune: [data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter, data.crop_area,
    data.crop_aspect, data.crop_fraction, data.flip, data.fold, data.folds, data.max_pixels, data.mean, data.resolution, data.root,
    data.skip_unreadable, data.split_seed, data.std, data.train_size, data.transforms, data.vertical_flip, model.name, model.options,
    model.pretrained, model.weights, optimizer.betas, optimizer.eps, optimizer.groups.backbone, optimizer.groups.backbone.lr_scale]
  experiment=imagenet_resnet50_v1: [data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter,
    data.crop_area, data.crop_aspect, data.crop_fraction, data.flip, data.fold, data.folds, data.max_pixels, data.mean, data.resolution,
    data.root, data.skip_unreadable, data.split_seed, data.std, data.train_size, data.transforms, data.vertical_flip, model.name,
    model.options, model.pretrained, model.weights, schedule.gamma, schedule.milestones]
  experiment=imagenet_resnet50_v2: [data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter,
    data.crop_area, data.crop_aspect, data.crop_fraction, data.flip, data.fold, data.folds, data.max_pixels, data.mean, data.resolution,
    data.root, data.skip_unreadable, data.split_seed, data.std, data.train_size, data.transforms, data.vertical_flip, hooks.ema,
    hooks.ema._target_, hooks.ema.buffers, hooks.ema.decay, hooks.ema.every, hooks.ema.warmup, model.name, model.options,
    model.pretrained, model.weights]
  experiment=segment: [data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter, data.flip,
    data.fold, data.folds, data.ignore_index, data.max_pixels, data.mean, data.resolution, data.root, data.scale, data.skip_unreadable,
    data.split_seed, data.std, data.transforms, data.values, data.vertical_flip, model.auxiliary, model.name, model.options,
    model.pretrained, model.weights, model.width, optimizer.betas, optimizer.eps, optimizer.groups.backbone, optimizer.groups.backbone.lr_scale,
    schedule.power, task.aux, task.cross_entropy, task.dice]
  +hooks=[best]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_, hooks.console.verbosity,
    hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[console]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_, hooks.console.verbosity,
    hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[early_stop]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_,
    hooks.console.verbosity, hooks.early_stop, hooks.early_stop._target_, hooks.early_stop.min_delta, hooks.early_stop.patience,
    hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[ema]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_, hooks.console.verbosity,
    hooks.ema, hooks.ema._target_, hooks.ema.buffers, hooks.ema.decay, hooks.ema.every, hooks.ema.warmup, hooks.tensorboard,
    hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[precise_bn]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_,
    hooks.console.verbosity, hooks.precise_bn, hooks.precise_bn._target_, hooks.precise_bn.every, hooks.precise_bn.samples,
    hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[profiler]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_, hooks.console.verbosity,
    hooks.profiler, hooks.profiler._target_, hooks.profiler.rows, hooks.profiler.skip, hooks.profiler.steps, hooks.tensorboard,
    hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[tensorboard]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_,
    hooks.console.verbosity, hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  model=cnn: [model, model._target_, model.activation, model.channels, model.dropout, model.grid, model.hidden, model.pool_after]
  model=custom: [model, model._target_]
  model=fpn: [model, model._target_, model.auxiliary, model.dropout, model.name, model.options, model.pretrained, model.weights,
    model.width]
  model=mlp: [model, model._target_, model.batch_norm, model.dropout, model.hidden]
  model=timm: [model, model._target_, model.name, model.options, model.pretrained, model.weights]
  model=torchvision: [model, model._target_, model.name, model.options, model.pretrained, model.weights]
  optimizer=adam: [optimizer, optimizer._target_, optimizer.base_batch_size, optimizer.betas, optimizer.eps, optimizer.groups,
    optimizer.lr, optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay]
  optimizer=adamw: [optimizer, optimizer._target_, optimizer.base_batch_size, optimizer.betas, optimizer.eps, optimizer.groups,
    optimizer.lr, optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay]
  optimizer=custom: [optimizer, optimizer._target_, optimizer.base_batch_size, optimizer.groups, optimizer.lr, optimizer.no_decay,
    optimizer.scale_lr]
  optimizer=muon: [optimizer, optimizer._target_, optimizer.adamw_betas, optimizer.adamw_lr, optimizer.base_batch_size, optimizer.groups,
    optimizer.lr, optimizer.momentum, optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay]
  optimizer=rmsprop: [optimizer, optimizer._target_, optimizer.alpha, optimizer.base_batch_size, optimizer.centered, optimizer.eps,
    optimizer.groups, optimizer.lr, optimizer.momentum, optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay]
  optimizer=sgd: [optimizer, optimizer._target_, optimizer.base_batch_size, optimizer.groups, optimizer.lr, optimizer.momentum,
    optimizer.nesterov, optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay]
  schedule=constant: [schedule, schedule._target_, schedule.per_epoch, schedule.warmup, schedule.warmup_factor]
  schedule=cosine: [schedule, schedule._target_, schedule.min_factor, schedule.per_epoch, schedule.warmup, schedule.warmup_factor]
  schedule=custom: [schedule, schedule._target_, schedule.per_epoch, schedule.warmup, schedule.warmup_factor]
  schedule=exp: [schedule, schedule._target_, schedule.gamma, schedule.per_epoch, schedule.warmup, schedule.warmup_factor]
  schedule=linear: [schedule, schedule._target_, schedule.min_factor, schedule.per_epoch, schedule.warmup, schedule.warmup_factor]
  schedule=one_cycle: [schedule, schedule._target_, schedule.min_factor, schedule.peak, schedule.per_epoch, schedule.start_factor,
    schedule.warmup, schedule.warmup_factor]
  schedule=plateau: [schedule, schedule._target_, schedule.gamma, schedule.min_delta, schedule.min_factor, schedule.patience,
    schedule.per_epoch, schedule.warmup, schedule.warmup_factor]
  schedule=poly: [schedule, schedule._target_, schedule.min_factor, schedule.per_epoch, schedule.power, schedule.warmup, schedule.warmup_factor]
  schedule=rel_exp: [schedule, schedule._target_, schedule.min_factor, schedule.per_epoch, schedule.warmup, schedule.warmup_factor]
  schedule=step: [schedule, schedule._target_, schedule.gamma, schedule.milestones, schedule.per_epoch, schedule.warmup, schedule.warmup_factor]
  search=optuna: []
  task=classification: [task, task._target_, task.class_weights, task.cutmix, task.label_smoothing, task.metrics, task.mixup,
    task.train_metrics]
  task=module: [task, task._target_, task.metrics]
  task=segmentation: [task, task._target_, task.aux, task.class_weights, task.cross_entropy, task.dice, task.metrics]
  task=supervised: [task, task._target_, task.input_key, task.losses, task.metrics, task.target_key, task.train_metrics]
