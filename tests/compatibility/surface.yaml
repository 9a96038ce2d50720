trainkit: [Data, Example, Hook, Input, Interrupted, Item, Metric, Output, Prepared, Task, Trainer, TrainingError, Update,
  UsageError, __version__, load, register, train]
trainkit.Data(): [balance, batch_size, classes, collate, exclude, info, input, repeats, sampler, self_sharded, test, train,
  val, views, workers]
trainkit.Example(): [batch, free_axes, others]
Hook's members: [after_backward, after_checkpoint, after_epoch, after_eval, after_eval_step, after_step, after_train,
  before_epoch, before_eval, before_finish, before_step, before_train, close, load_state_dict, logs, on_log, optimizer_step,
  prepare_batch, setup, state_dict]
Input's members: [example, find, is_batch, is_one, metadata, prepare, read, usage]
trainkit.Item(): [columns, problem, row, source, value]
Metric's members: [compute, merge, state_dict, update]
Output's members: [annotate, compare, decode, finished, ignores_the_task, input, metadata, run, unmirror, usage,
  writer]
trainkit.Prepared(): [batch, items]
Task's members: [count_targets, draw, eval_step, metrics, model_inputs, monitor, monitor_mode, output, train_step, updates,
  whole_batch_loss]
trainkit.Trainer(): [data, hooks, model, optimizer, run_dir, schedule, task]
Trainer's members: [batch, config, epoch, evaluate, fit, gathered, indices, log, log_image, logged, metrics, model,
  monitor, 'on', optimizer, optimizers, record, run_dir, save_weights, skipped, split, step, steps_per_epoch, stop, task,
  total_steps, update]
trainkit.Update(): [every, name, step, trains]
trainkit.load(): [base, device, path, trust, weights]
trainkit.register(): [kind, name]
trainkit.train(): [overrides]
trainkit.hooks: [Best, Console, EMA, EarlyStop, MLflow, PreciseBN, Profiler, TensorBoard, WandB]
trainkit.hooks.EMA(): [decay, every, warmup]
trainkit.hooks.Best(): [compare]
trainkit.hooks.Console(): [verbosity]
trainkit.hooks.EarlyStop(): [min_delta, patience]
trainkit.hooks.MLflow(): [experiment, pictures, tracking_uri, wait, weights]
trainkit.hooks.PreciseBN(): [every, samples]
trainkit.hooks.Profiler(): [rows, skip, steps]
trainkit.hooks.TensorBoard(): [pictures, summary]
trainkit.hooks.WandB(): [entity, mode, pictures, project, wait, weights]
trainkit.metrics: [Figure, Gallery, Matrix, Plot, Table]
trainkit.metrics.Figure(): [caption, heading, index, pictures]
trainkit.metrics.Gallery(): [figures, legend, note, title]
trainkit.metrics.Matrix(): [cells, labels, title]
trainkit.metrics.Plot(): [diagonal, joined, note, series, title, x_label, y_label]
trainkit.metrics.Table(): [columns, indices, score, title]
trainkit.optim: [OptimizerRecipe, Schedule]
trainkit.optim.OptimizerRecipe(): [target]
trainkit.optim.Schedule(): [target]
trainkit.outputs: [Classes, Masks]
trainkit.outputs.Classes(): [classes, multi_label]
trainkit.outputs.Masks(): [classes, mode, pad_multiple, values]
trainkit.tasks: [Classification, ModuleTask, Segmentation, Supervised]
trainkit.tasks.Classification(): [class_counts, classes, metrics, mixup, multi_label, preprocessing, train_metrics]
trainkit.tasks.ModuleTask(): [classes, metrics]
trainkit.tasks.Segmentation(): [class_counts, classes, cross_entropy, metrics, preprocessing]
trainkit.tasks.Supervised(): [class_axis, classes, losses, metrics, multi_label, train_metrics]
commands: [audit, check, compare, describe, doctor, eval, export, find-lr, list, predict, report, resume, train]
trainkit train: [--accept, --cfg, --config-dir, --config-name, --help, --package, --resolve]
trainkit resume: [--accept, --config-dir, --help, --trust]
trainkit check: [--config-dir, --config-name, --help, --output]
trainkit audit: [--config-dir, --config-name, --help, --output]
trainkit find-lr: [--config-dir, --config-name, --help, --max-lr, --min-lr, --output, --steps]
trainkit eval: [--base, --config-dir, --flip, --help, --json, --save, --split, --trust, --weights]
trainkit predict: [--base, --device, --embeddings, --help, --max-tokens, --output, --overlays, --seed, --temperature, --top-k,
  --trust, --weights]
trainkit export: [--adapter, --base, --check-on, --format, --help, --input-shape, --output, --trust, --weights, --with-preprocessing]
trainkit compare: [--help, --json, --metric, --output]
trainkit report: [--help, --output]
trainkit doctor: [--help, --json]
trainkit list: [--help]
trainkit describe: [--help]
data=: [boxes, chats, cifar10, cifar100, corpus, custom, digits, fashion_mnist, folder, labelled_text, manifest, masks, mnist,
  regression, shards]
model=: [anchor_free, cnn, custom, fpn, generator, gpt, hf, hf_detector, mlp, timm, torchvision, torchvision_detector]
optimizer=: [adam, adamw, custom, muon, rmsprop, sgd]
schedule=: [constant, cosine, custom, exp, linear, one_cycle, plateau, poly, rel_exp, step]
task=: [classification, custom, detection, distill, gan, language_model, module, regression, segmentation, simclr, supervised,
  text_classification]
experiment=: [char_gpt, cifar10, detect, distill, fashion, fashion_fast, finetune, gan, imagenet_resnet50_v1, imagenet_resnet50_v2,
  probe, regress, segment, sft, simclr, text_classify]
hooks=: [best, console, early_stop, ema, mlflow, precise_bn, profiler, tensorboard, wandb]
search=: [optuna]
config: [imports, init_from, probe, seed]
checkpoint.*: [every, keep]
data.*: [balance, bands, batch_size, cache, cache_dir, cache_limit_gb, channels, chat_template, classes, collate, color_jitter,
  crop_area, crop_fraction, decimal, encoding, exclude, flip, focus, fold, folds, format, group_column, heic, ignore_index,
  image_column, image_size, images, index_dir, input, label_column, label_separator, labels, masks, max_eval_samples, max_length,
  max_pixels, mean, mosaic, multi_label, num_classes, pad_multiple, path_column, pixel_range, repeats, require_classes, resolution,
  root, sampler, scale, self_sharded, skip_unreadable, split_by, split_column, split_seed, std, system, targets, test, text_column,
  tokenizer, train_size, transforms, val, val_fraction, values, verbatim_labels, vertical_flip, views, window, workers]
eval.*: [autocast, batch_size, every, save]
hooks.best.*: [compare]
hooks.console.*: [verbosity]
hooks.early_stop.*: [min_delta, patience]
hooks.ema.*: [decay, every, warmup]
hooks.mlflow.*: [experiment, pictures, tracking_uri, wait, weights]
hooks.precise_bn.*: [every, samples]
hooks.profiler.*: [rows, skip, steps]
hooks.tensorboard.*: [pictures, summary]
hooks.wandb.*: [entity, mode, pictures, project, wait, weights]
log.*: [every]
model.*: [activation, auxiliary, channels, classic, dropout, freeze_early, frozen_precision, grid, heads, hidden, latent,
  layers, lora, lora_targets, name, norm, pretrained, revision, trust_remote_code, weights, width]
monitor.*: [metric, mode]
optimizer.*: [alpha, base_batch_size, betas, lr, momentum, no_decay, precision, scale_lr, weight_decay]
run.*: [dir, mirror, name, root]
schedule.*: [gamma, milestones, min_delta, min_factor, patience, peak, per_epoch, planned_steps, power, start_factor, warmup, warmup_factor]
sweep.*: [fail_fast, halving, jobs]
task.*: [class_axis, cross_entropy, gradient_penalty, latent, loss, max_boxes, metrics, min_confidence, mixup, neighbours,
  nms_iou, pack, samples, teacher, teacher_share, temperature, train_metrics, trust_teacher, width]
trainer.*: [activation_checkpointing, blocks, channels_last, clip_norm, compile, compile_mode, deterministic, device, epochs,
  max_skipped, micro_batch_size, on_nonfinite, parallel, precision, processes, shard_across, steps, sync_bn, tf32, threads,
  time_limit, timeout]
