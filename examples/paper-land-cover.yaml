# The ER-PASS paper's land-cover study at full size: its baselines, the four selectors and the ratio
# sweep, on both models. It needs GPUs. Download the four datasets, and point each `path` at one.
#
# The paper evens out the domains with strides that it does not state, so `limit` does that here.
# docs/methods.md lists our other decisions.
name: paper-land-cover
classes: [building, road, car, forest, grassland, water, agriculture, barren]

domains:
  - {name: potsdam, format: potsdam, path: data/potsdam}
  - {name: loveda, format: loveda, path: data/loveda}
  - {name: deepglobe, format: deepglobe, path: data/deepglobe}
  - {name: gid, format: gid, path: data/gid}

patch: {size: 512, stride: 256, limit: {train: 8000}}

# The paper mentions no augmentation and no mixed precision, so both are turned off.
train:
  optimizer: nadam
  lr: 2e-4
  batch_size: 8
  epochs: 100
  patience: 10
  loss: cross-entropy
  augment: []
  precision: fp32

grid:
  model: [{arch: plain-unet}, {arch: deeplabv3plus, encoder: resnet50}]
  method:
    - single
    - finetune
    - joint
    - {name: ewc, regularizer: {lambda: 10}}
    - {name: lwf, regularizer: {lambda: 2}}
    - er
    - random
    - gain
    - score
    - er-pass
    - {name: er-pass, memory: {ratio: 0.1}}
    - {name: er-pass, memory: {ratio: 0.2}}
    - {name: er-pass, memory: {ratio: 0.3}}
    - {name: er-pass, memory: {ratio: 0.4}}
    - {name: er-pass, memory: {ratio: 0.6}}
    - {name: er-pass, memory: {ratio: 0.7}}
    - {name: er-pass, memory: {ratio: 0.8}}
    - {name: er-pass, memory: {ratio: 0.9}}
  seed: [0, 1, 2]
