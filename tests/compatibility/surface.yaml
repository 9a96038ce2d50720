names:
  trainkit: [Data, Example, Hook, Input, Interrupted, Item, Metric, Output, Prepared, Task, Trainer, TrainingError, Update,
    UsageError, __version__, load, register, train]
  trainkit.hooks: [EMA, Best, Console, EarlyStop, MLflow, PreciseBN, Profiler, TensorBoard, WandB]
  trainkit.metrics: [Figure, Gallery, Matrix, Plot, Table]
  trainkit.optim: [OptimizerRecipe, Schedule]
  trainkit.outputs: [Classes, Masks]
  trainkit.tasks: [Classification, ModuleTask, Segmentation, Supervised]
members:
  Hook: [after_backward, after_checkpoint, after_epoch, after_eval, after_eval_step, after_step, after_train, before_epoch,
    before_eval, before_finish, before_step, before_train, close, load_state_dict, logs, on_log, optimizer_step, prepare_batch,
    setup, state_dict]
  Input: [example, find, is_batch, is_one, prepare, read]
  Metric: [compute, merge, state_dict, update]
  Output: [annotate, compare, decode, finished, ignores_the_task, input, metadata, run, unmirror, usage, writer]
  Task: [calls_forward, count_targets, draw, eval_step, metrics, model_inputs, monitor, monitor_mode, output, train_step,
    updates, whole_batch_loss]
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
    sampler: {kind: keyword_only, default: 'null'}
    views: {kind: keyword_only, default: 'null'}
    exclude: {kind: keyword_only, default: 'null'}
    classes: {kind: keyword_only, default: 'null'}
    collate: {kind: keyword_only, default: 'null'}
    self_sharded: {kind: keyword_only, default: 'false'}
    info: {kind: keyword_only, default: '"<factory>"'}
    input: {kind: keyword_only, default: 'null'}
  trainkit.Example:
    batch: {kind: positional_or_keyword, position: 0}
    free_axes: {kind: positional_or_keyword, position: 1, default: '"<factory>"'}
    others: {kind: positional_or_keyword, position: 2, default: '[]'}
  trainkit.Hook: {}
  trainkit.Input:
    '*': {kind: var_positional}
    '**': {kind: var_keyword}
  trainkit.Interrupted:
    exit_status: {kind: positional_or_keyword, position: 0}
  trainkit.Item:
    source: {kind: positional_or_keyword, position: 0}
    value: {kind: positional_or_keyword, position: 1, default: 'null'}
    row: {kind: positional_or_keyword, position: 2, default: 'null'}
    problem: {kind: positional_or_keyword, position: 3, default: 'null'}
    columns: {kind: positional_or_keyword, position: 4, default: 'null'}
  trainkit.Metric: {}
  trainkit.Output:
    '*': {kind: var_positional}
    '**': {kind: var_keyword}
  trainkit.Prepared:
    batch: {kind: positional_or_keyword, position: 0}
    items: {kind: positional_or_keyword, position: 1, default: '[]'}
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
  trainkit.Update:
    name: {kind: positional_or_keyword, position: 0}
    trains: {kind: positional_or_keyword, position: 1}
    step: {kind: positional_or_keyword, position: 2}
    every: {kind: positional_or_keyword, position: 3, default: '1'}
  trainkit.UsageError: {}
  trainkit.load:
    path: {kind: positional_or_keyword, position: 0}
    weights: {kind: keyword_only, default: 'null'}
    device: {kind: keyword_only, default: '"auto"'}
    trust: {kind: keyword_only, default: 'false'}
    base: {kind: keyword_only, default: 'null'}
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
  trainkit.hooks.MLflow:
    tracking_uri: {kind: positional_or_keyword, position: 0, default: 'null'}
    experiment: {kind: positional_or_keyword, position: 1, default: 'null'}
    pictures: {kind: positional_or_keyword, position: 2, default: 'true'}
    weights: {kind: positional_or_keyword, position: 3, default: 'false'}
    wait: {kind: positional_or_keyword, position: 4, default: '"30s"'}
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
  trainkit.hooks.WandB:
    project: {kind: positional_or_keyword, position: 0, default: 'null'}
    entity: {kind: positional_or_keyword, position: 1, default: 'null'}
    mode: {kind: positional_or_keyword, position: 2, default: 'null'}
    pictures: {kind: positional_or_keyword, position: 3, default: 'true'}
    weights: {kind: positional_or_keyword, position: 4, default: 'false'}
    wait: {kind: positional_or_keyword, position: 5, default: '"30s"'}
  trainkit.metrics.Figure:
    pictures: {kind: positional_or_keyword, position: 0}
    caption: {kind: positional_or_keyword, position: 1, default: '""'}
    heading: {kind: positional_or_keyword, position: 2, default: '""'}
    index: {kind: positional_or_keyword, position: 3, default: 'null'}
  trainkit.metrics.Gallery:
    title: {kind: positional_or_keyword, position: 0}
    figures: {kind: positional_or_keyword, position: 1}
    note: {kind: positional_or_keyword, position: 2, default: '""'}
    legend: {kind: positional_or_keyword, position: 3, default: '"<factory>"'}
  trainkit.metrics.Matrix:
    title: {kind: positional_or_keyword, position: 0}
    labels: {kind: positional_or_keyword, position: 1}
    cells: {kind: positional_or_keyword, position: 2}
  trainkit.metrics.Plot:
    title: {kind: positional_or_keyword, position: 0}
    series: {kind: positional_or_keyword, position: 1}
    x_label: {kind: positional_or_keyword, position: 2, default: '""'}
    y_label: {kind: positional_or_keyword, position: 3, default: '""'}
    joined: {kind: positional_or_keyword, position: 4, default: 'true'}
    diagonal: {kind: positional_or_keyword, position: 5, default: 'false'}
    note: {kind: positional_or_keyword, position: 6, default: '""'}
  trainkit.metrics.Table:
    title: {kind: positional_or_keyword, position: 0}
    columns: {kind: positional_or_keyword, position: 1}
    score: {kind: positional_or_keyword, position: 2, default: 'null'}
    indices: {kind: positional_or_keyword, position: 3, default: 'null'}
  trainkit.optim.OptimizerRecipe:
    target: {kind: positional_or_keyword, position: 0, default: '"sgd"'}
    '**': {kind: var_keyword}
  trainkit.optim.Schedule:
    target: {kind: positional_or_keyword, position: 0, default: '"constant"'}
    '**': {kind: var_keyword}
  trainkit.outputs.Classes:
    classes: {kind: positional_or_keyword, position: 0}
    multi_label: {kind: positional_or_keyword, position: 1, default: 'false'}
  trainkit.outputs.Masks:
    classes: {kind: positional_or_keyword, position: 0}
    values: {kind: positional_or_keyword, position: 1, default: 'null'}
    colors: {kind: positional_or_keyword, position: 2, default: 'null'}
    mode: {kind: positional_or_keyword, position: 3, default: 'null'}
    pad_multiple: {kind: positional_or_keyword, position: 4, default: 'null'}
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
    class_axis: {kind: positional_or_keyword, position: 7, default: 'null'}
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
  trainkit.Trainer.gathered:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Hook.after_backward:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_checkpoint:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_epoch:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_eval:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_eval_step:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_step:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.after_train:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_epoch:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_eval:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_finish:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_step:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.before_train:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.close:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.load_state_dict:
    self: {kind: positional_or_keyword, position: 0}
    state: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.on_log:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.optimizer_step:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.prepare_batch:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.setup:
    self: {kind: positional_or_keyword, position: 0}
    trainer: {kind: positional_or_keyword, position: 1}
  trainkit.Hook.state_dict:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Input.example:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Input.find:
    self: {kind: positional_or_keyword, position: 0}
    typed: {kind: positional_or_keyword, position: 1}
    skip: {kind: positional_or_keyword, position: 2}
  trainkit.Input.is_batch:
    self: {kind: positional_or_keyword, position: 0}
    given: {kind: positional_or_keyword, position: 1}
  trainkit.Input.is_one:
    self: {kind: positional_or_keyword, position: 0}
    given: {kind: positional_or_keyword, position: 1}
  trainkit.Input.prepare:
    self: {kind: positional_or_keyword, position: 0}
    items: {kind: positional_or_keyword, position: 1}
  trainkit.Input.read:
    self: {kind: positional_or_keyword, position: 0}
    sources: {kind: positional_or_keyword, position: 1}
  trainkit.Metric.compute:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Metric.merge:
    self: {kind: positional_or_keyword, position: 0}
    state: {kind: positional_or_keyword, position: 1}
  trainkit.Metric.state_dict:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Metric.update:
    self: {kind: positional_or_keyword, position: 0}
    record: {kind: positional_or_keyword, position: 1}
  trainkit.Output.annotate:
    self: {kind: positional_or_keyword, position: 0}
    pictures: {kind: positional_or_keyword, position: 1}
    batch: {kind: positional_or_keyword, position: 2}
  trainkit.Output.compare:
    self: {kind: positional_or_keyword, position: 0}
    record: {kind: positional_or_keyword, position: 1}
    keys: {kind: positional_or_keyword, position: 2}
  trainkit.Output.decode:
    self: {kind: positional_or_keyword, position: 0}
    raw: {kind: positional_or_keyword, position: 1}
    prepared: {kind: positional_or_keyword, position: 2}
  trainkit.Output.finished:
    self: {kind: positional_or_keyword, position: 0}
    exported: {kind: positional_or_keyword, position: 1}
    raw_input: {kind: positional_or_keyword, position: 2}
  trainkit.Output.input:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Output.metadata:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Output.run:
    self: {kind: positional_or_keyword, position: 0}
    model: {kind: positional_or_keyword, position: 1}
    task: {kind: positional_or_keyword, position: 2}
    batch: {kind: positional_or_keyword, position: 3}
  trainkit.Output.unmirror:
    self: {kind: positional_or_keyword, position: 0}
    raw: {kind: positional_or_keyword, position: 1}
  trainkit.Output.writer:
    self: {kind: positional_or_keyword, position: 0}
    destination: {kind: positional_or_keyword, position: 1}
  trainkit.Task.count_targets:
    self: {kind: positional_or_keyword, position: 0}
    model: {kind: positional_or_keyword, position: 1}
    batch: {kind: positional_or_keyword, position: 2}
  trainkit.Task.draw:
    self: {kind: positional_or_keyword, position: 0}
    record: {kind: positional_or_keyword, position: 1}
  trainkit.Task.eval_step:
    self: {kind: positional_or_keyword, position: 0}
    model: {kind: positional_or_keyword, position: 1}
    batch: {kind: positional_or_keyword, position: 2}
  trainkit.Task.metrics:
    self: {kind: positional_or_keyword, position: 0}
  trainkit.Task.model_inputs:
    self: {kind: positional_or_keyword, position: 0}
    batch: {kind: positional_or_keyword, position: 1}
  trainkit.Task.output:
    self: {kind: positional_or_keyword, position: 0}
    info: {kind: positional_or_keyword, position: 1}
  trainkit.Task.train_step:
    self: {kind: positional_or_keyword, position: 0}
    model: {kind: positional_or_keyword, position: 1}
    batch: {kind: positional_or_keyword, position: 2}
  trainkit.Task.updates:
    self: {kind: positional_or_keyword, position: 0}
    model: {kind: positional_or_keyword, position: 1}
  trainkit.Task.whole_batch_loss:
    self: {kind: positional_or_keyword, position: 0}
    outputs: {kind: positional_or_keyword, position: 1}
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
      norm: {kind: positional_or_keyword, position: 8, default: 'null'}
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
  model anchor_free:
    path: trainkit.models.detection.anchor_free.AnchorFree
    arguments:
      num_classes: {kind: positional_or_keyword, position: 0}
      in_channels: {kind: positional_or_keyword, position: 1, default: '3'}
      input_shape: {kind: positional_or_keyword, position: 2, default: 'null'}
      restoring: {kind: positional_or_keyword, position: 3, default: 'false'}
      name: {kind: positional_or_keyword, position: 4, default: '"mobilenetv4_conv_small.e2400_r224_in1k"'}
      pretrained: {kind: positional_or_keyword, position: 5, default: 'true'}
      weights: {kind: positional_or_keyword, position: 6, default: 'null'}
      width: {kind: positional_or_keyword, position: 7, default: '64'}
      freeze_early: {kind: positional_or_keyword, position: 8, default: 'true'}
      options: {kind: positional_or_keyword, position: 9, default: 'null'}
  model torchvision_detector:
    path: trainkit.models.detection.from_torchvision.torchvision_detector
    arguments:
      num_classes: {kind: positional_or_keyword, position: 0}
      in_channels: {kind: positional_or_keyword, position: 1, default: '3'}
      restoring: {kind: positional_or_keyword, position: 2, default: 'false'}
      name: {kind: positional_or_keyword, position: 3, default: '"fcos_resnet50_fpn"'}
      pretrained: {kind: positional_or_keyword, position: 4, default: 'true'}
      weights: {kind: positional_or_keyword, position: 5, default: 'null'}
      options: {kind: positional_or_keyword, position: 6, default: 'null'}
  model hf_detector:
    path: trainkit.models.hf.detector.hf_detector
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
      in_channels: {kind: positional_or_keyword, position: 1, default: '3'}
      base_model: {kind: positional_or_keyword, position: 2, default: 'null'}
      restoring: {kind: positional_or_keyword, position: 3, default: 'false'}
      name: {kind: positional_or_keyword, position: 4, default: '"facebook/detr-resnet-50"'}
      revision: {kind: positional_or_keyword, position: 5, default: 'null'}
      pretrained: {kind: positional_or_keyword, position: 6, default: 'true'}
      options: {kind: positional_or_keyword, position: 7, default: 'null'}
  model generator:
    path: trainkit.models.generator.Generator
    arguments:
      input_shape: {kind: positional_or_keyword, position: 0}
      preprocessing: {kind: positional_or_keyword, position: 1}
      latent: {kind: positional_or_keyword, position: 2, default: '64'}
      width: {kind: positional_or_keyword, position: 3, default: '32'}
  model gpt:
    path: trainkit.models.gpt.GPT
    arguments:
      vocab_size: {kind: positional_or_keyword, position: 0}
      context_length: {kind: positional_or_keyword, position: 1}
      layers: {kind: positional_or_keyword, position: 2, default: '3'}
      heads: {kind: positional_or_keyword, position: 3, default: '4'}
      width: {kind: positional_or_keyword, position: 4, default: '128'}
      dropout: {kind: positional_or_keyword, position: 5, default: '0.0'}
      classic: {kind: positional_or_keyword, position: 6, default: 'false'}
  model hf:
    path: trainkit.models.hf.hf_model
    arguments:
      tokenization: {kind: positional_or_keyword, position: 0, default: 'null'}
      classes: {kind: positional_or_keyword, position: 1, default: 'null'}
      num_classes: {kind: positional_or_keyword, position: 2, default: 'null'}
      multi_label: {kind: positional_or_keyword, position: 3, default: 'false'}
      preprocessing: {kind: positional_or_keyword, position: 4, default: 'null'}
      base_model: {kind: positional_or_keyword, position: 5, default: 'null'}
      restoring: {kind: positional_or_keyword, position: 6, default: 'false'}
      hollow: {kind: positional_or_keyword, position: 7, default: 'false'}
      name: {kind: positional_or_keyword, position: 8, default: '"sentence-transformers/all-MiniLM-L6-v2"'}
      revision: {kind: positional_or_keyword, position: 9, default: 'null'}
      pretrained: {kind: positional_or_keyword, position: 10, default: 'true'}
      lora: {kind: positional_or_keyword, position: 11, default: 'null'}
      lora_alpha: {kind: positional_or_keyword, position: 12, default: 'null'}
      lora_dropout: {kind: positional_or_keyword, position: 13, default: '0.0'}
      lora_targets: {kind: positional_or_keyword, position: 14, default: 'null'}
      frozen_precision: {kind: positional_or_keyword, position: 15, default: '"fp32"'}
      options: {kind: positional_or_keyword, position: 16, default: 'null'}
      trust_remote_code: {kind: positional_or_keyword, position: 17, default: 'false'}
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
      channels: {kind: keyword_only, default: '3'}
      bands: {kind: keyword_only, default: 'null'}
      pixel_range: {kind: keyword_only, default: '"auto"'}
      heic: {kind: keyword_only, default: 'true'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      split_by: {kind: keyword_only, default: '"content"'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      verbatim_labels: {kind: keyword_only, default: 'false'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'true'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
      cache: {kind: keyword_only, default: 'true'}
      classes: {kind: keyword_only, default: 'null'}
      image_size: {kind: keyword_only, default: 'null'}
      train_size: {kind: keyword_only, default: 'null'}
      crop_fraction: {kind: keyword_only, default: 'null'}
      crop_area: {kind: keyword_only, default: '[0.35, 1.0]'}
      crop_aspect: {kind: keyword_only, default: '[0.75, 1.3333]'}
      resolution: {kind: keyword_only, default: '"auto"'}
      root: {kind: keyword_only}
      require_classes: {kind: keyword_only, default: 'null'}
  data manifest:
    path: trainkit.data.files.manifest.Manifest
    arguments:
      channels: {kind: keyword_only, default: '3'}
      bands: {kind: keyword_only, default: 'null'}
      pixel_range: {kind: keyword_only, default: '"auto"'}
      heic: {kind: keyword_only, default: 'true'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      split_by: {kind: keyword_only, default: '"content"'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      verbatim_labels: {kind: keyword_only, default: 'false'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'true'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
      cache: {kind: keyword_only, default: 'true'}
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
      encoding: {kind: keyword_only, default: 'null'}
  data masks:
    path: trainkit.data.files.masks.Masks
    arguments:
      channels: {kind: keyword_only, default: '3'}
      bands: {kind: keyword_only, default: 'null'}
      pixel_range: {kind: keyword_only, default: '"auto"'}
      heic: {kind: keyword_only, default: 'true'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      split_by: {kind: keyword_only, default: '"content"'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      verbatim_labels: {kind: keyword_only, default: 'false'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'true'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
      cache: {kind: keyword_only, default: 'true'}
      root: {kind: keyword_only}
      images: {kind: keyword_only, default: 'null'}
      masks: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
      classes: {kind: keyword_only, default: 'null'}
      ignore_index: {kind: keyword_only, default: 'null'}
      values: {kind: keyword_only, default: 'null'}
      image_size: {kind: keyword_only, default: '256'}
      scale: {kind: keyword_only, default: '[0.7, 1.4]'}
      resolution: {kind: keyword_only, default: '384'}
      pad_multiple: {kind: keyword_only, default: 'null'}
  data boxes:
    path: trainkit.data.boxes.source.Boxes
    arguments:
      channels: {kind: keyword_only, default: '3'}
      bands: {kind: keyword_only, default: 'null'}
      pixel_range: {kind: keyword_only, default: '"auto"'}
      heic: {kind: keyword_only, default: 'true'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      split_by: {kind: keyword_only, default: '"content"'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      verbatim_labels: {kind: keyword_only, default: 'false'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'true'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
      cache: {kind: keyword_only, default: 'true'}
      root: {kind: keyword_only}
      format: {kind: keyword_only, default: 'null'}
      classes: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
      image_size: {kind: keyword_only, default: '512'}
      train_size: {kind: keyword_only, default: '256'}
      scale: {kind: keyword_only, default: '[0.6, 1.4]'}
      focus: {kind: keyword_only, default: '0.7'}
      mosaic: {kind: keyword_only, default: '0.2'}
  data regression:
    path: trainkit.data.files.regression.Regression
    arguments:
      channels: {kind: keyword_only, default: '3'}
      bands: {kind: keyword_only, default: 'null'}
      pixel_range: {kind: keyword_only, default: '"auto"'}
      heic: {kind: keyword_only, default: 'true'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      split_by: {kind: keyword_only, default: '"content"'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      verbatim_labels: {kind: keyword_only, default: 'false'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'false'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
      cache: {kind: keyword_only, default: 'true'}
      classes: {kind: keyword_only, default: 'null'}
      image_size: {kind: keyword_only, default: 'null'}
      train_size: {kind: keyword_only, default: 'null'}
      crop_fraction: {kind: keyword_only, default: 'null'}
      crop_area: {kind: keyword_only, default: '[1.0, 1.0]'}
      crop_aspect: {kind: keyword_only, default: '[0.01, 100.0]'}
      resolution: {kind: keyword_only, default: '"auto"'}
      root: {kind: keyword_only}
      labels: {kind: keyword_only, default: 'null'}
      targets: {kind: keyword_only, default: 'null'}
      decimal: {kind: keyword_only, default: 'null'}
      path_column: {kind: keyword_only, default: 'null'}
      split_column: {kind: keyword_only, default: 'null'}
      group_column: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
  data shards:
    path: trainkit.data.shards.images.Shards
    arguments:
      channels: {kind: keyword_only, default: '3'}
      bands: {kind: keyword_only, default: 'null'}
      pixel_range: {kind: keyword_only, default: '"auto"'}
      heic: {kind: keyword_only, default: 'true'}
      max_pixels: {kind: keyword_only, default: '100000000'}
      expected_input: {kind: keyword_only, default: 'null'}
      known: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.2'}
      split_seed: {kind: keyword_only, default: '0'}
      split_by: {kind: keyword_only, default: '"content"'}
      fold: {kind: keyword_only, default: 'null'}
      folds: {kind: keyword_only, default: 'null'}
      verbatim_labels: {kind: keyword_only, default: 'false'}
      mean: {kind: keyword_only, default: 'null'}
      std: {kind: keyword_only, default: 'null'}
      flip: {kind: keyword_only, default: 'true'}
      vertical_flip: {kind: keyword_only, default: 'false'}
      color_jitter: {kind: keyword_only, default: '0.0'}
      erase: {kind: keyword_only, default: '0.0'}
      transforms: {kind: keyword_only, default: '[]'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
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
      window: {kind: keyword_only, default: '8'}
      index_dir: {kind: keyword_only, default: 'null'}
      image_column: {kind: keyword_only, default: 'null'}
      label_column: {kind: keyword_only, default: 'null'}
      require_classes: {kind: keyword_only, default: 'null'}
  data labelled_text:
    path: trainkit.data.text.labelled.LabelledText
    arguments:
      known: {kind: keyword_only, default: 'null'}
      expected_text: {kind: keyword_only, default: 'null'}
      root: {kind: keyword_only}
      tokenizer: {kind: keyword_only, default: 'null'}
      max_length: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.1'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      split_seed: {kind: keyword_only, default: '0'}
      split_column: {kind: keyword_only, default: 'null'}
      group_column: {kind: keyword_only, default: 'null'}
      max_eval_samples: {kind: keyword_only, default: 'null'}
      text_column: {kind: keyword_only, default: 'null'}
      label_column: {kind: keyword_only, default: 'null'}
      classes: {kind: keyword_only, default: 'null'}
      multi_label: {kind: keyword_only, default: 'null'}
      label_separator: {kind: keyword_only, default: 'null'}
      verbatim_labels: {kind: keyword_only, default: 'false'}
  data corpus:
    path: trainkit.data.text.corpus.Corpus
    arguments:
      known: {kind: keyword_only, default: 'null'}
      expected_text: {kind: keyword_only, default: 'null'}
      root: {kind: keyword_only}
      tokenizer: {kind: keyword_only, default: 'null'}
      max_length: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.1'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      text_column: {kind: keyword_only, default: 'null'}
  data chats:
    path: trainkit.data.text.chats.Chats
    arguments:
      known: {kind: keyword_only, default: 'null'}
      expected_text: {kind: keyword_only, default: 'null'}
      root: {kind: keyword_only}
      tokenizer: {kind: keyword_only, default: 'null'}
      max_length: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.1'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      split_seed: {kind: keyword_only, default: '0'}
      split_column: {kind: keyword_only, default: 'null'}
      group_column: {kind: keyword_only, default: 'null'}
      max_eval_samples: {kind: keyword_only, default: 'null'}
      messages_column: {kind: keyword_only, default: 'null'}
      prompt_column: {kind: keyword_only, default: 'null'}
      answer_column: {kind: keyword_only, default: 'null'}
      system: {kind: keyword_only, default: 'null'}
      chat_template: {kind: keyword_only, default: 'null'}
  data labelled_text_shards:
    path: trainkit.data.shards.text.LabelledTextShards
    arguments:
      known: {kind: keyword_only, default: 'null'}
      expected_text: {kind: keyword_only, default: 'null'}
      root: {kind: keyword_only}
      tokenizer: {kind: keyword_only, default: 'null'}
      max_length: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.1'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      split_seed: {kind: keyword_only, default: '0'}
      split_column: {kind: keyword_only, default: 'null'}
      group_column: {kind: keyword_only, default: 'null'}
      max_eval_samples: {kind: keyword_only, default: 'null'}
      text_column: {kind: keyword_only, default: 'null'}
      label_column: {kind: keyword_only, default: 'null'}
      classes: {kind: keyword_only, default: 'null'}
      multi_label: {kind: keyword_only, default: 'null'}
      label_separator: {kind: keyword_only, default: 'null'}
      verbatim_labels: {kind: keyword_only, default: 'false'}
      window: {kind: keyword_only, default: '8'}
      index_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
  data corpus_shards:
    path: trainkit.data.shards.text.CorpusShards
    arguments:
      known: {kind: keyword_only, default: 'null'}
      expected_text: {kind: keyword_only, default: 'null'}
      root: {kind: keyword_only}
      tokenizer: {kind: keyword_only, default: 'null'}
      max_length: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.1'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      text_column: {kind: keyword_only, default: 'null'}
      window: {kind: keyword_only, default: '8'}
      index_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
  data chat_shards:
    path: trainkit.data.shards.text.ChatShards
    arguments:
      known: {kind: keyword_only, default: 'null'}
      expected_text: {kind: keyword_only, default: 'null'}
      root: {kind: keyword_only}
      tokenizer: {kind: keyword_only, default: 'null'}
      max_length: {kind: keyword_only, default: 'null'}
      encoding: {kind: keyword_only, default: 'null'}
      val_fraction: {kind: keyword_only, default: '0.1'}
      skip_unreadable: {kind: keyword_only, default: 'false'}
      cache_dir: {kind: keyword_only, default: 'null'}
      split_seed: {kind: keyword_only, default: '0'}
      split_column: {kind: keyword_only, default: 'null'}
      group_column: {kind: keyword_only, default: 'null'}
      max_eval_samples: {kind: keyword_only, default: 'null'}
      messages_column: {kind: keyword_only, default: 'null'}
      prompt_column: {kind: keyword_only, default: 'null'}
      answer_column: {kind: keyword_only, default: 'null'}
      system: {kind: keyword_only, default: 'null'}
      chat_template: {kind: keyword_only, default: 'null'}
      window: {kind: keyword_only, default: '8'}
      index_dir: {kind: keyword_only, default: 'null'}
      cache_limit_gb: {kind: keyword_only, default: '32.0'}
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
      input: {kind: positional_or_keyword, position: 7, default: 'null'}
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
  task detection:
    path: trainkit.tasks.detection.task.Detection
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
      preprocessing: {kind: positional_or_keyword, position: 1, default: 'null'}
      max_boxes: {kind: positional_or_keyword, position: 2, default: '100'}
      min_confidence: {kind: positional_or_keyword, position: 3, default: '0.001'}
      nms_iou: {kind: positional_or_keyword, position: 4, default: '0.6'}
      metrics: {kind: positional_or_keyword, position: 5, default: '[]'}
  task regression:
    path: trainkit.tasks.regression.Regression
    arguments:
      target_names: {kind: positional_or_keyword, position: 0, default: 'null'}
      target_means: {kind: positional_or_keyword, position: 1, default: '[]'}
      target_stds: {kind: positional_or_keyword, position: 2, default: '[]'}
      preprocessing: {kind: positional_or_keyword, position: 3, default: 'null'}
      loss: {kind: positional_or_keyword, position: 4, default: '"mse"'}
  task text_classification:
    path: trainkit.tasks.text.classification.TextClassification
    arguments:
      classes: {kind: positional_or_keyword, position: 0, default: 'null'}
      class_counts: {kind: positional_or_keyword, position: 1, default: 'null'}
      multi_label: {kind: positional_or_keyword, position: 2, default: 'false'}
      tokenization: {kind: positional_or_keyword, position: 3, default: 'null'}
      label_smoothing: {kind: positional_or_keyword, position: 4, default: '0.0'}
      class_weights: {kind: positional_or_keyword, position: 5, default: 'null'}
      metrics: {kind: positional_or_keyword, position: 6, default: '[]'}
      train_metrics: {kind: positional_or_keyword, position: 7, default: 'false'}
  task language_model:
    path: trainkit.tasks.text.language_model.LanguageModel
    arguments:
      tokenization: {kind: positional_or_keyword, position: 0, default: 'null'}
      num_classes: {kind: positional_or_keyword, position: 1, default: 'null'}
      pack: {kind: positional_or_keyword, position: 2, default: 'true'}
      samples: {kind: positional_or_keyword, position: 3, default: '3'}
      max_tokens: {kind: positional_or_keyword, position: 4, default: '256'}
      temperature: {kind: positional_or_keyword, position: 5, default: '0.8'}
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
      class_axis: {kind: positional_or_keyword, position: 7, default: 'null'}
  task module:
    path: trainkit.tasks.module.ModuleTask
    arguments:
      metrics: {kind: positional_or_keyword, position: 0, default: '[]'}
      classes: {kind: positional_or_keyword, position: 1, default: 'null'}
  task gan:
    path: trainkit.recipes.gan.Gan
    arguments:
      input_shape: {kind: positional_or_keyword, position: 0}
      preprocessing: {kind: positional_or_keyword, position: 1}
      latent: {kind: positional_or_keyword, position: 2, default: '64'}
      width: {kind: positional_or_keyword, position: 3, default: '32'}
      gradient_penalty: {kind: positional_or_keyword, position: 4, default: '1.0'}
      generator_every: {kind: positional_or_keyword, position: 5, default: '1'}
  task distill:
    path: trainkit.recipes.distill.Distill
    arguments:
      teacher: {kind: positional_or_keyword, position: 0}
      classes: {kind: positional_or_keyword, position: 1, default: '[]'}
      class_counts: {kind: positional_or_keyword, position: 2, default: 'null'}
      multi_label: {kind: positional_or_keyword, position: 3, default: 'false'}
      preprocessing: {kind: positional_or_keyword, position: 4, default: 'null'}
      for_training: {kind: positional_or_keyword, position: 5, default: 'true'}
      trust_teacher: {kind: positional_or_keyword, position: 6, default: 'false'}
      teacher_share: {kind: positional_or_keyword, position: 7, default: '0.5'}
      temperature: {kind: positional_or_keyword, position: 8, default: '1.0'}
      label_smoothing: {kind: positional_or_keyword, position: 9, default: '0.0'}
      class_weights: {kind: positional_or_keyword, position: 10, default: 'null'}
      mixup: {kind: positional_or_keyword, position: 11, default: '0.0'}
      cutmix: {kind: positional_or_keyword, position: 12, default: '0.0'}
      metrics: {kind: positional_or_keyword, position: 13, default: '[]'}
      train_metrics: {kind: positional_or_keyword, position: 14, default: 'false'}
  task simclr:
    path: trainkit.recipes.simclr.SimCLR
    arguments:
      classes: {kind: positional_or_keyword, position: 0, default: 'null'}
      multi_label: {kind: positional_or_keyword, position: 1, default: 'false'}
      width: {kind: positional_or_keyword, position: 2, default: '256'}
      dimensions: {kind: positional_or_keyword, position: 3, default: '128'}
      temperature: {kind: positional_or_keyword, position: 4, default: '0.2'}
      neighbours: {kind: positional_or_keyword, position: 5, default: '20'}
  input images:
    path: trainkit.data.inputs.images.Images
    arguments:
      preprocessing: {kind: positional_or_keyword, position: 0}
      shape: {kind: positional_or_keyword, position: 1, default: 'null'}
      max_pixels: {kind: positional_or_keyword, position: 2, default: '100000000'}
      seen: {kind: positional_or_keyword, position: 3, default: 'null'}
  input tensors:
    path: trainkit.data.inputs.tensors.Tensors
    arguments:
      form: {kind: positional_or_keyword, position: 0, default: 'null'}
  input texts:
    path: trainkit.data.inputs.texts.Texts
    arguments:
      text: {kind: positional_or_keyword, position: 0}
      column: {kind: positional_or_keyword, position: 1, default: 'null'}
      encoding: {kind: positional_or_keyword, position: 2, default: 'null'}
  input prompts:
    path: trainkit.data.inputs.texts.Prompts
    arguments:
      text: {kind: positional_or_keyword, position: 0}
      column: {kind: positional_or_keyword, position: 1, default: 'null'}
      encoding: {kind: positional_or_keyword, position: 2, default: 'null'}
  input chat_prompts:
    path: trainkit.data.inputs.texts.ChatPrompts
    arguments:
      text: {kind: positional_or_keyword, position: 0}
      messages_column: {kind: positional_or_keyword, position: 1, default: 'null'}
      prompt_column: {kind: positional_or_keyword, position: 2, default: 'null'}
      system: {kind: positional_or_keyword, position: 3, default: 'null'}
      encoding: {kind: positional_or_keyword, position: 4, default: 'null'}
  input noise:
    path: trainkit.recipes.gan.Noise
    arguments:
      latent: {kind: positional_or_keyword, position: 0}
      preprocessing: {kind: positional_or_keyword, position: 1}
  output classes:
    path: trainkit.outputs.classes.Classes
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
      multi_label: {kind: positional_or_keyword, position: 1, default: 'false'}
  output masks:
    path: trainkit.outputs.masks.Masks
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
      values: {kind: positional_or_keyword, position: 1, default: 'null'}
      colors: {kind: positional_or_keyword, position: 2, default: 'null'}
      mode: {kind: positional_or_keyword, position: 3, default: 'null'}
      pad_multiple: {kind: positional_or_keyword, position: 4, default: 'null'}
  output boxes:
    path: trainkit.outputs.boxes.Boxes
    arguments:
      classes: {kind: positional_or_keyword, position: 0}
      preprocessing: {kind: positional_or_keyword, position: 1}
      class_numbers: {kind: positional_or_keyword, position: 2}
      max_boxes: {kind: positional_or_keyword, position: 3}
      min_confidence: {kind: positional_or_keyword, position: 4}
      nms_iou: {kind: positional_or_keyword, position: 5}
      threshold: {kind: positional_or_keyword, position: 6, default: '0.3'}
  output values:
    path: trainkit.outputs.values.Values
    arguments:
      names: {kind: positional_or_keyword, position: 0}
      means: {kind: positional_or_keyword, position: 1}
      stds: {kind: positional_or_keyword, position: 2}
  output generated:
    path: trainkit.outputs.generation.Generated
    arguments:
      text: {kind: positional_or_keyword, position: 0}
      max_tokens: {kind: positional_or_keyword, position: 1, default: '256'}
      temperature: {kind: positional_or_keyword, position: 2, default: '0.8'}
      top_k: {kind: positional_or_keyword, position: 3, default: 'null'}
      seed: {kind: positional_or_keyword, position: 4, default: '0'}
  output samples:
    path: trainkit.recipes.gan.Samples
    arguments:
      latent: {kind: positional_or_keyword, position: 0}
      preprocessing: {kind: positional_or_keyword, position: 1}
  output features:
    path: trainkit.recipes.simclr.Features
    arguments:
      '*': {kind: var_positional}
      '**': {kind: var_keyword}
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
      precision: {kind: positional_or_keyword, position: 7, default: '"auto"'}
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
  hook mlflow:
    path: trainkit.hooks.trackers.hooks.MLflow
    arguments:
      tracking_uri: {kind: positional_or_keyword, position: 0, default: 'null'}
      experiment: {kind: positional_or_keyword, position: 1, default: 'null'}
      pictures: {kind: positional_or_keyword, position: 2, default: 'true'}
      weights: {kind: positional_or_keyword, position: 3, default: 'false'}
      wait: {kind: positional_or_keyword, position: 4, default: '"30s"'}
  hook wandb:
    path: trainkit.hooks.trackers.hooks.WandB
    arguments:
      project: {kind: positional_or_keyword, position: 0, default: 'null'}
      entity: {kind: positional_or_keyword, position: 1, default: 'null'}
      mode: {kind: positional_or_keyword, position: 2, default: 'null'}
      pictures: {kind: positional_or_keyword, position: 3, default: 'true'}
      weights: {kind: positional_or_keyword, position: 4, default: 'false'}
      wait: {kind: positional_or_keyword, position: 5, default: '"30s"'}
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
  audit:
    argument 1: {values: '*', default: '[]', required: false}
    --config-dir: {values: null, default: 'null', required: false}
    -cd: {values: null, default: 'null', required: false}
    --config-name: {values: null, default: 'null', required: false}
    -cn: {values: null, default: 'null', required: false}
    --output: {values: null, default: 'null', required: false}
    -o: {values: null, default: 'null', required: false}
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
    --base: {values: null, default: 'null', required: false}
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
    --base: {values: null, default: 'null', required: false}
    --trust: {values: 0, default: 'false', required: false}
    argument 2: {values: +, default: 'null', required: true}
    --output: {values: null, default: 'null', required: false}
    -o: {values: null, default: 'null', required: false}
    --top-k: {values: null, default: 'null', required: false}
    --max-tokens: {values: null, default: 'null', required: false}
    --temperature: {values: null, default: 'null', required: false}
    --seed: {values: null, default: 'null', required: false}
    --overlays: {values: 0, default: 'false', required: false}
    --embeddings: {values: 0, default: 'false', required: false}
    --batch-size: {values: null, default: 'null', required: false}
    --device: {values: null, default: '"auto"', required: false}
  export:
    argument 1: {values: null, default: 'null', required: true}
    --weights: {values: null, default: 'null', required: false}
    --base: {values: null, default: 'null', required: false}
    --trust: {values: 0, default: 'false', required: false}
    --format:
      values: null
      default: 'null'
      required: false
      choices: [onnx, pt2, safetensors, hf]
    --output: {values: null, default: 'null', required: true}
    -o: {values: null, default: 'null', required: true}
    --adapter: {values: 0, default: 'false', required: false}
    --with-preprocessing: {values: 0, default: 'false', required: false}
    --check-on: {values: null, default: '[]', required: false}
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
  doctor:
    argument 1: {values: '*', default: '[]', required: false}
    --json: {values: 0, default: 'false', required: false}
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
    data.drop_last, data.erase, data.exclude, data.image_size, data.repeats, data.sampler, data.shuffle, data.val_fraction,
    data.views, data.workers, eval, eval.autocast, eval.batch_size, eval.every, eval.save, hooks, hooks.best, hooks.best._target_,
    hooks.best.compare, hooks.console, hooks.console._target_, hooks.console.verbosity, hooks.tensorboard, hooks.tensorboard._target_,
    hooks.tensorboard.pictures, hooks.tensorboard.summary, imports, init_from, log, log.every, model, model._target_, model.activation,
    model.channels, model.dropout, model.grid, model.hidden, model.norm, model.pool_after, monitor, monitor.metric, monitor.mode,
    optimizer, optimizer._target_, optimizer.base_batch_size, optimizer.groups, optimizer.lr, optimizer.momentum, optimizer.nesterov,
    optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay, probe, run, run.dir, run.mirror, run.name, run.root, schedule,
    schedule._target_, schedule.min_factor, schedule.per_epoch, schedule.warmup, schedule.warmup_factor, seed, sweep, sweep.fail_fast,
    sweep.halving, sweep.jobs, task, task._target_, task.class_weights, task.cutmix, task.label_smoothing, task.metrics, task.mixup,
    task.train_metrics, trainer, trainer.activation_checkpointing, trainer.blocks, trainer.channels_last, trainer.clip_norm,
    trainer.compile, trainer.compile_mode, trainer.deterministic, trainer.device, trainer.epochs, trainer.max_skipped, trainer.micro_batch_size,
    trainer.on_nonfinite, trainer.parallel, trainer.precision, trainer.processes, trainer.shard_across, trainer.steps, trainer.sync_bn,
    trainer.tf32, trainer.threads, trainer.time_limit, trainer.timeout]
  data=boxes: [data, data._target_, data.balance, data.bands, data.batch_size, data.cache, data.cache_dir, data.cache_limit_gb,
    data.channels, data.classes, data.color_jitter, data.drop_last, data.encoding, data.erase, data.exclude, data.flip, data.focus,
    data.fold, data.folds, data.format, data.heic, data.image_size, data.max_pixels, data.mean, data.mosaic, data.pixel_range,
    data.repeats, data.root, data.sampler, data.scale, data.shuffle, data.skip_unreadable, data.split_by, data.split_seed,
    data.std, data.train_size, data.transforms, data.val_fraction, data.verbatim_labels, data.vertical_flip, data.views, data.workers]
  data=chat_shards: [data, data._target_, data.answer_column, data.balance, data.batch_size, data.cache_dir, data.cache_limit_gb,
    data.chat_template, data.drop_last, data.encoding, data.exclude, data.group_column, data.index_dir, data.max_eval_samples,
    data.max_length, data.messages_column, data.prompt_column, data.repeats, data.root, data.sampler, data.shuffle, data.skip_unreadable,
    data.split_column, data.split_seed, data.system, data.tokenizer, data.val_fraction, data.views, data.window, data.workers]
  data=chats: [data, data._target_, data.answer_column, data.balance, data.batch_size, data.cache_dir, data.chat_template,
    data.drop_last, data.encoding, data.exclude, data.group_column, data.max_eval_samples, data.max_length, data.messages_column,
    data.prompt_column, data.repeats, data.root, data.sampler, data.shuffle, data.skip_unreadable, data.split_column, data.split_seed,
    data.system, data.tokenizer, data.val_fraction, data.views, data.workers]
  data=cifar10: [data, data._target_, data.balance, data.batch_size, data.color_jitter, data.crop_padding, data.drop_last,
    data.erase, data.exclude, data.flip, data.image_size, data.repeats, data.root, data.sampler, data.shuffle, data.val_fraction,
    data.views, data.workers]
  data=cifar100: [data, data._target_, data.balance, data.batch_size, data.color_jitter, data.crop_padding, data.drop_last,
    data.erase, data.exclude, data.flip, data.image_size, data.repeats, data.root, data.sampler, data.shuffle, data.val_fraction,
    data.views, data.workers]
  data=corpus: [data, data._target_, data.balance, data.batch_size, data.cache_dir, data.drop_last, data.encoding, data.exclude,
    data.max_length, data.repeats, data.root, data.sampler, data.shuffle, data.skip_unreadable, data.text_column, data.tokenizer,
    data.val_fraction, data.views, data.workers]
  data=corpus_shards: [data, data._target_, data.balance, data.batch_size, data.cache_dir, data.cache_limit_gb, data.drop_last,
    data.encoding, data.exclude, data.index_dir, data.max_length, data.repeats, data.root, data.sampler, data.shuffle, data.skip_unreadable,
    data.text_column, data.tokenizer, data.val_fraction, data.views, data.window, data.workers]
  data=custom: [data, data._target_, data.balance, data.batch_size, data.classes, data.collate, data.drop_last, data.exclude,
    data.input, data.num_classes, data.repeats, data.sampler, data.self_sharded, data.shuffle, data.test, data.train, data.train._target_,
    data.val, data.views, data.workers]
  data=digits: [data, data._target_, data.balance, data.batch_size, data.crop_padding, data.drop_last, data.erase, data.exclude,
    data.image_size, data.repeats, data.sampler, data.shuffle, data.val_fraction, data.views, data.workers]
  data=fashion_mnist: [data, data._target_, data.balance, data.batch_size, data.color_jitter, data.crop_padding, data.drop_last,
    data.erase, data.exclude, data.flip, data.image_size, data.repeats, data.root, data.sampler, data.shuffle, data.val_fraction,
    data.views, data.workers]
  data=folder: [data, data._target_, data.balance, data.bands, data.batch_size, data.cache, data.cache_dir, data.cache_limit_gb,
    data.channels, data.classes, data.color_jitter, data.crop_area, data.crop_aspect, data.crop_fraction, data.drop_last,
    data.erase, data.exclude, data.flip, data.fold, data.folds, data.heic, data.image_size, data.max_pixels, data.mean, data.pixel_range,
    data.repeats, data.require_classes, data.resolution, data.root, data.sampler, data.shuffle, data.skip_unreadable, data.split_by,
    data.split_seed, data.std, data.train_size, data.transforms, data.val_fraction, data.verbatim_labels, data.vertical_flip,
    data.views, data.workers]
  data=labelled_text: [data, data._target_, data.balance, data.batch_size, data.cache_dir, data.classes, data.drop_last, data.encoding,
    data.exclude, data.group_column, data.label_column, data.label_separator, data.max_eval_samples, data.max_length, data.multi_label,
    data.repeats, data.root, data.sampler, data.shuffle, data.skip_unreadable, data.split_column, data.split_seed, data.text_column,
    data.tokenizer, data.val_fraction, data.verbatim_labels, data.views, data.workers]
  data=labelled_text_shards: [data, data._target_, data.balance, data.batch_size, data.cache_dir, data.cache_limit_gb, data.classes,
    data.drop_last, data.encoding, data.exclude, data.group_column, data.index_dir, data.label_column, data.label_separator,
    data.max_eval_samples, data.max_length, data.multi_label, data.repeats, data.root, data.sampler, data.shuffle, data.skip_unreadable,
    data.split_column, data.split_seed, data.text_column, data.tokenizer, data.val_fraction, data.verbatim_labels, data.views,
    data.window, data.workers]
  data=manifest: [data, data._target_, data.balance, data.bands, data.batch_size, data.cache, data.cache_dir, data.cache_limit_gb,
    data.channels, data.classes, data.color_jitter, data.crop_area, data.crop_aspect, data.crop_fraction, data.drop_last,
    data.encoding, data.erase, data.exclude, data.flip, data.fold, data.folds, data.group_column, data.heic, data.image_size,
    data.label_column, data.label_separator, data.labels, data.max_pixels, data.mean, data.multi_label, data.path_column,
    data.pixel_range, data.repeats, data.resolution, data.root, data.sampler, data.shuffle, data.skip_unreadable, data.split_by,
    data.split_column, data.split_seed, data.std, data.train_size, data.transforms, data.val_fraction, data.verbatim_labels,
    data.vertical_flip, data.views, data.workers]
  data=masks: [data, data._target_, data.balance, data.bands, data.batch_size, data.cache, data.cache_dir, data.cache_limit_gb,
    data.channels, data.classes, data.color_jitter, data.drop_last, data.encoding, data.erase, data.exclude, data.flip, data.fold,
    data.folds, data.heic, data.ignore_index, data.image_size, data.images, data.masks, data.max_pixels, data.mean, data.pad_multiple,
    data.pixel_range, data.repeats, data.resolution, data.root, data.sampler, data.scale, data.shuffle, data.skip_unreadable,
    data.split_by, data.split_seed, data.std, data.transforms, data.val_fraction, data.values, data.verbatim_labels, data.vertical_flip,
    data.views, data.workers]
  data=mnist: [data, data._target_, data.balance, data.batch_size, data.color_jitter, data.crop_padding, data.drop_last, data.erase,
    data.exclude, data.flip, data.image_size, data.repeats, data.root, data.sampler, data.shuffle, data.val_fraction, data.views,
    data.workers]
  data=regression: [data, data._target_, data.balance, data.bands, data.batch_size, data.cache, data.cache_dir, data.cache_limit_gb,
    data.channels, data.classes, data.color_jitter, data.crop_area, data.crop_aspect, data.crop_fraction, data.decimal, data.drop_last,
    data.encoding, data.erase, data.exclude, data.flip, data.fold, data.folds, data.group_column, data.heic, data.image_size,
    data.labels, data.max_pixels, data.mean, data.path_column, data.pixel_range, data.repeats, data.resolution, data.root,
    data.sampler, data.shuffle, data.skip_unreadable, data.split_by, data.split_column, data.split_seed, data.std, data.targets,
    data.train_size, data.transforms, data.val_fraction, data.verbatim_labels, data.vertical_flip, data.views, data.workers]
  data=shards: [data, data._target_, data.balance, data.bands, data.batch_size, data.cache_dir, data.cache_limit_gb, data.channels,
    data.classes, data.color_jitter, data.crop_area, data.crop_aspect, data.crop_fraction, data.drop_last, data.erase, data.exclude,
    data.flip, data.fold, data.folds, data.heic, data.image_column, data.image_size, data.index_dir, data.label_column, data.max_pixels,
    data.mean, data.pixel_range, data.repeats, data.require_classes, data.resolution, data.root, data.sampler, data.shuffle,
    data.skip_unreadable, data.split_by, data.split_seed, data.std, data.train_size, data.transforms, data.val_fraction, data.verbatim_labels,
    data.vertical_flip, data.views, data.window, data.workers]
  experiment=char_gpt: [data.cache_dir, data.encoding, data.max_length, data.root, data.skip_unreadable, data.text_column,
    data.tokenizer, model.classic, model.heads, model.layers, model.width, optimizer.adamw_betas, optimizer.adamw_lr, optimizer.precision,
    task.max_tokens, task.pack, task.samples, task.temperature]
  experiment=cifar10: [data.color_jitter, data.flip, data.root, schedule.peak, schedule.start_factor]
  experiment=detect: [data.bands, data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter,
    data.encoding, data.flip, data.focus, data.fold, data.folds, data.format, data.heic, data.max_pixels, data.mean, data.mosaic,
    data.pixel_range, data.root, data.scale, data.skip_unreadable, data.split_by, data.split_seed, data.std, data.train_size,
    data.transforms, data.verbatim_labels, data.vertical_flip, model.freeze_early, model.name, model.options, model.pretrained,
    model.weights, model.width, optimizer.betas, optimizer.eps, optimizer.groups.backbone, optimizer.groups.backbone.lr_scale,
    optimizer.groups.output_layer, optimizer.groups.output_layer.lr_scale, task.max_boxes, task.min_confidence, task.nms_iou]
  experiment=distill: [optimizer.betas, optimizer.eps, task.teacher, task.teacher_share, task.temperature, task.trust_teacher]
  experiment=fashion: [data.color_jitter, data.flip, data.root, optimizer.adamw_betas, optimizer.adamw_lr, optimizer.precision]
  experiment=fashion_fast: [data.color_jitter, data.flip, data.root, optimizer.adamw_betas, optimizer.adamw_lr, optimizer.precision]
  experiment=finetune: [data.bands, data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter,
    data.crop_area, data.crop_aspect, data.crop_fraction, data.flip, data.fold, data.folds, data.heic, data.max_pixels, data.mean,
    data.pixel_range, data.require_classes, data.resolution, data.root, data.skip_unreadable, data.split_by, data.split_seed,
    data.std, data.train_size, data.transforms, data.verbatim_labels, data.vertical_flip, model.name, model.options, model.pretrained,
    model.weights, optimizer.betas, optimizer.eps, optimizer.groups.backbone, optimizer.groups.backbone.lr_scale]
  experiment=gan: [data.color_jitter, data.flip, data.root, hooks.ema, hooks.ema._target_, hooks.ema.buffers, hooks.ema.decay,
    hooks.ema.every, hooks.ema.warmup, model.latent, model.width, optimizer.betas, optimizer.eps, task.generator_every, task.gradient_penalty,
    task.latent, task.width]
  experiment=imagenet_resnet50_v1: [data.bands, data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes,
    data.color_jitter, data.crop_area, data.crop_aspect, data.crop_fraction, data.flip, data.fold, data.folds, data.heic,
    data.max_pixels, data.mean, data.pixel_range, data.require_classes, data.resolution, data.root, data.skip_unreadable,
    data.split_by, data.split_seed, data.std, data.train_size, data.transforms, data.verbatim_labels, data.vertical_flip,
    model.name, model.options, model.pretrained, model.weights, schedule.gamma, schedule.milestones]
  experiment=imagenet_resnet50_v2: [data.bands, data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes,
    data.color_jitter, data.crop_area, data.crop_aspect, data.crop_fraction, data.flip, data.fold, data.folds, data.heic,
    data.max_pixels, data.mean, data.pixel_range, data.require_classes, data.resolution, data.root, data.skip_unreadable,
    data.split_by, data.split_seed, data.std, data.train_size, data.transforms, data.verbatim_labels, data.vertical_flip,
    hooks.ema, hooks.ema._target_, hooks.ema.buffers, hooks.ema.decay, hooks.ema.every, hooks.ema.warmup, model.name, model.options,
    model.pretrained, model.weights]
  experiment=probe: [data.bands, data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter,
    data.crop_area, data.crop_aspect, data.crop_fraction, data.flip, data.fold, data.folds, data.heic, data.max_pixels, data.mean,
    data.pixel_range, data.require_classes, data.resolution, data.root, data.skip_unreadable, data.split_by, data.split_seed,
    data.std, data.train_size, data.transforms, data.verbatim_labels, data.vertical_flip, model.frozen_precision, model.lora,
    model.lora_alpha, model.lora_dropout, model.lora_targets, model.name, model.options, model.pretrained, model.revision,
    model.trust_remote_code, optimizer.betas, optimizer.eps]
  experiment=regress: [data.bands, data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter,
    data.crop_area, data.crop_aspect, data.crop_fraction, data.decimal, data.encoding, data.flip, data.fold, data.folds, data.group_column,
    data.heic, data.labels, data.max_pixels, data.mean, data.path_column, data.pixel_range, data.resolution, data.root, data.skip_unreadable,
    data.split_by, data.split_column, data.split_seed, data.std, data.targets, data.train_size, data.transforms, data.verbatim_labels,
    data.vertical_flip, model.name, model.options, model.pretrained, model.weights, optimizer.betas, optimizer.eps, optimizer.groups.backbone,
    optimizer.groups.backbone.lr_scale, task.loss]
  experiment=segment: [data.bands, data.cache, data.cache_dir, data.cache_limit_gb, data.channels, data.classes, data.color_jitter,
    data.encoding, data.flip, data.fold, data.folds, data.heic, data.ignore_index, data.images, data.masks, data.max_pixels,
    data.mean, data.pad_multiple, data.pixel_range, data.resolution, data.root, data.scale, data.skip_unreadable, data.split_by,
    data.split_seed, data.std, data.transforms, data.values, data.verbatim_labels, data.vertical_flip, model.auxiliary, model.name,
    model.options, model.pretrained, model.weights, model.width, optimizer.betas, optimizer.eps, optimizer.groups.backbone,
    optimizer.groups.backbone.lr_scale, schedule.power, task.aux, task.cross_entropy, task.dice]
  experiment=sft: [data.answer_column, data.cache_dir, data.chat_template, data.encoding, data.group_column, data.max_eval_samples,
    data.max_length, data.messages_column, data.prompt_column, data.root, data.skip_unreadable, data.split_column, data.split_seed,
    data.system, data.tokenizer, model.frozen_precision, model.lora, model.lora_alpha, model.lora_dropout, model.lora_targets,
    model.name, model.options, model.pretrained, model.revision, model.trust_remote_code, optimizer.betas, optimizer.eps,
    task.max_tokens, task.pack, task.samples, task.temperature]
  experiment=simclr: [data.color_jitter, data.flip, data.root, model.num_classes, optimizer.betas, optimizer.eps, task.dimensions,
    task.neighbours, task.temperature, task.width]
  experiment=text_classify: [data.cache_dir, data.classes, data.encoding, data.group_column, data.label_column, data.label_separator,
    data.max_eval_samples, data.max_length, data.multi_label, data.root, data.skip_unreadable, data.split_column, data.split_seed,
    data.text_column, data.tokenizer, data.verbatim_labels, model.frozen_precision, model.lora, model.lora_alpha, model.lora_dropout,
    model.lora_targets, model.name, model.options, model.pretrained, model.revision, model.trust_remote_code, optimizer.betas,
    optimizer.eps, optimizer.groups.output_layer, optimizer.groups.output_layer.lr_scale]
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
  +hooks=[mlflow]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_, hooks.console.verbosity,
    hooks.mlflow, hooks.mlflow._target_, hooks.mlflow.experiment, hooks.mlflow.pictures, hooks.mlflow.tracking_uri, hooks.mlflow.wait,
    hooks.mlflow.weights, hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[precise_bn]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_,
    hooks.console.verbosity, hooks.precise_bn, hooks.precise_bn._target_, hooks.precise_bn.every, hooks.precise_bn.samples,
    hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[profiler]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_, hooks.console.verbosity,
    hooks.profiler, hooks.profiler._target_, hooks.profiler.rows, hooks.profiler.skip, hooks.profiler.steps, hooks.tensorboard,
    hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[tensorboard]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_,
    hooks.console.verbosity, hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary]
  +hooks=[wandb]: [hooks, hooks.best, hooks.best._target_, hooks.best.compare, hooks.console, hooks.console._target_, hooks.console.verbosity,
    hooks.tensorboard, hooks.tensorboard._target_, hooks.tensorboard.pictures, hooks.tensorboard.summary, hooks.wandb, hooks.wandb._target_,
    hooks.wandb.entity, hooks.wandb.mode, hooks.wandb.pictures, hooks.wandb.project, hooks.wandb.wait, hooks.wandb.weights]
  model=anchor_free: [model, model._target_, model.freeze_early, model.name, model.options, model.pretrained, model.weights,
    model.width]
  model=cnn: [model, model._target_, model.activation, model.channels, model.dropout, model.grid, model.hidden, model.norm,
    model.pool_after]
  model=custom: [model, model._target_]
  model=fpn: [model, model._target_, model.auxiliary, model.dropout, model.name, model.options, model.pretrained, model.weights,
    model.width]
  model=generator: [model, model._target_, model.latent, model.width]
  model=gpt: [model, model._target_, model.classic, model.dropout, model.heads, model.layers, model.width]
  model=hf: [model, model._target_, model.frozen_precision, model.lora, model.lora_alpha, model.lora_dropout, model.lora_targets,
    model.name, model.options, model.pretrained, model.revision, model.trust_remote_code]
  model=hf_detector: [model, model._target_, model.name, model.options, model.pretrained, model.revision]
  model=mlp: [model, model._target_, model.batch_norm, model.dropout, model.hidden]
  model=timm: [model, model._target_, model.name, model.options, model.pretrained, model.weights]
  model=torchvision: [model, model._target_, model.name, model.options, model.pretrained, model.weights]
  model=torchvision_detector: [model, model._target_, model.name, model.options, model.pretrained, model.weights]
  optimizer=adam: [optimizer, optimizer._target_, optimizer.base_batch_size, optimizer.betas, optimizer.eps, optimizer.groups,
    optimizer.lr, optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay]
  optimizer=adamw: [optimizer, optimizer._target_, optimizer.base_batch_size, optimizer.betas, optimizer.eps, optimizer.groups,
    optimizer.lr, optimizer.no_decay, optimizer.scale_lr, optimizer.weight_decay]
  optimizer=custom: [optimizer, optimizer._target_, optimizer.base_batch_size, optimizer.groups, optimizer.lr, optimizer.no_decay,
    optimizer.scale_lr]
  optimizer=muon: [optimizer, optimizer._target_, optimizer.adamw_betas, optimizer.adamw_lr, optimizer.base_batch_size, optimizer.groups,
    optimizer.lr, optimizer.momentum, optimizer.no_decay, optimizer.precision, optimizer.scale_lr, optimizer.weight_decay]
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
  task=custom: [task, task._target_]
  task=detection: [task, task._target_, task.max_boxes, task.metrics, task.min_confidence, task.nms_iou]
  task=distill: [task, task._target_, task.class_weights, task.cutmix, task.label_smoothing, task.metrics, task.mixup, task.teacher,
    task.teacher_share, task.temperature, task.train_metrics, task.trust_teacher]
  task=gan: [task, task._target_, task.generator_every, task.gradient_penalty, task.latent, task.width]
  task=language_model: [task, task._target_, task.max_tokens, task.pack, task.samples, task.temperature]
  task=module: [task, task._target_, task.metrics]
  task=regression: [task, task._target_, task.loss]
  task=segmentation: [task, task._target_, task.aux, task.class_weights, task.cross_entropy, task.dice, task.metrics]
  task=simclr: [task, task._target_, task.dimensions, task.neighbours, task.temperature, task.width]
  task=supervised: [task, task._target_, task.class_axis, task.input_key, task.losses, task.metrics, task.target_key, task.train_metrics]
  task=text_classification: [task, task._target_, task.class_weights, task.label_smoothing, task.metrics, task.train_metrics]
