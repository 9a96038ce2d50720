_target_: detection
max_boxes: 100
min_confidence: 0.001
nms_iou: 0.6
metrics: []
