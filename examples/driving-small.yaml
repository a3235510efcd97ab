# SimCS on a small real stream, sized for two CPU cores. docs/online.md has its results.
#
# Each domain is a folder of {train,val,test}/{images,masks}: CamVid's 11-class edition at 480×360,
# by daylight and at dusk, and KITTI's 200 labelled frames at 636×192, with Cityscapes label ids.
name: driving
setting: online
classes: [road, sidewalk, building, fence, pole, traffic sign, vegetation, sky, person, rider, car]

x-camvid: &camvid
  scale: 0.4
  labels: {0: sky, 1: building, 2: pole, 3: road, 4: sidewalk, 5: vegetation, 6: traffic sign,
           7: fence, 8: car, 9: person, 10: rider, 11: ignore}

domains:
  - {name: camvid_day, path: ../../shared/data/driving/camvid_day, <<: *camvid}
  - name: kitti
    path: ../../shared/data/driving/kitti
    scale: 0.75
    labels: {7: road, 8: sidewalk, 11: building, 13: fence, 17: pole, 20: traffic sign,
             21: vegetation, 23: sky, 24: person, 25: rider, 26: car,
             0: ignore, 1: ignore, 2: ignore, 3: ignore, 4: ignore, 5: ignore, 6: ignore, 9: ignore,
             10: ignore, 12: ignore, 14: ignore, 15: ignore, 16: ignore, 18: ignore, 19: ignore,
             22: ignore, 27: ignore, 28: ignore, 29: ignore, 30: ignore, 31: ignore, 32: ignore,
             33: ignore}
  - {name: camvid_dusk, path: ../../shared/data/driving/camvid_dusk, <<: *camvid}

patch: {size: 128}
model: {arch: deeplabv3plus, encoder: tu-resnet18, weights: imagenet}
# `epochs` and `schedule` apply only to the upper bound, `joint`.
train: {batch_size: 4, steps_per_batch: 4, epochs: 15, schedule: poly}

grid:
  method: [finetune, finetune+sim, er, er+sim, keep, lwf, lwf+sim, joint]
  method.memory.size: [25]
  method.regularizer.lambda: [2]
  method.regularizer.every: [20]
  seed: [0, 1, 2]
