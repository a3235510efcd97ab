# Naive online training beside SimCS, on three generated stretches of road.
name: demo-online
setting: online
classes: [road, sidewalk, building, vegetation, terrain, sky, car]
domains:
  - {name: city-day-clear, format: streets, scenes: 180, scene_size: 80}
  - {name: country-day-fog, format: streets, scenes: 180, scene_size: 80}
  - {name: suburb-night-rain, format: streets, scenes: 180, scene_size: 80}
patch: {size: 64}
model:
  arch: unet
  encoder: resnet18
  weights: null
  options: {encoder_depth: 3, decoder_channels: [48, 24, 16]}
train: {batch_size: 4, lr: 0.02}
grid:
  method: [finetune, finetune+sim]
