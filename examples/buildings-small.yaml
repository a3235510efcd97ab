# ER-PASS beside fine-tuning on four small real regions, sized for two CPU cores. docs/results.md has
# its results and the data's sources. Each domain is a folder of {train,val,test}/{images,masks}.
name: buildings
classes: [background, building]

x-footprints: &footprints {0: background, 255: building}

domains:
  - name: dubai
    path: ../../shared/data/aerial/dubai
    labels: {"#3C1098": building, "#9B9B9B": ignore, "#000000": ignore,
             "#8429F6": background, "#6EC1E4": background, "#FEDD3A": background, "#E2A929": background}
  - {name: massachusetts, path: ../../shared/data/aerial/massachusetts, labels: *footprints}
  - {name: zanzibar, path: ../../shared/data/aerial/zanzibar, labels: *footprints}
  - {name: banepa, path: ../../shared/data/aerial/banepa, labels: *footprints, scale: 0.5}

patch: {size: 64, limit: {train: 480, val: 96, test: 256}}
model: {encoder: resnet18, options: {encoder_depth: 3, decoder_channels: [48, 24, 16]}}
train: {epochs: 10, patience: null, lr: 0.001, schedule: poly}

grid:
  method: [finetune, er-pass]
  seed: [0, 1, 2]
