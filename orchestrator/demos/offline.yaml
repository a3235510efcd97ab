# Fine-tuning beside ER-PASS and experts, on three generated regions.
name: demo
classes: [background, building]
domains:
  - {name: suburb, format: synthetic}
  - {name: desert, format: synthetic}
  - {name: harbour, format: synthetic}
patch: {size: 64}
model:
  encoder: resnet18
  options: {encoder_depth: 3, decoder_channels: [48, 24, 16]}
train: {epochs: 8, patience: null, lr: 0.002, schedule: poly}
grid:
  method: [finetune, er-pass, experts]
