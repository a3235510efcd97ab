# The usual protocols for new classes on Pascal VOC 2012, with the augmented masks.
# This file has not been run. It needs GPUs. Download the dataset, and point `path` at it.
name: new-classes-voc
classes: [background, aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow,
  diningtable, dog, horse, motorbike, person, pottedplant, sheep, sofa, train, tvmonitor]

domains:
  - {name: voc, format: voc, path: data/voc}

patch: {size: 512}
model: {arch: deeplabv3, encoder: resnet101, weights: imagenet}
# With no early stopping, a step reads no label of an old class.
train: {optimizer: sgd, lr: 0.01, weight_decay: 1e-4, schedule: poly, batch_size: 24, epochs: 30,
  patience: null, augment: [flips]}

grid:
  domains.0.protocol: [15-5, 15-1, 10-1, 15-5 disjoint, 15-1 disjoint, 10-1 disjoint]
  method: [finetune, mib, plop, relabel, relabel+keep]
  seed: [0, 1, 2]
