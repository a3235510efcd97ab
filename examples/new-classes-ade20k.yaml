# The usual protocols for new classes on ADE20K's scene parsing set.
# This file has not been run. It needs GPUs. Download the dataset, and point `path` at it.
name: new-classes-ade20k
classes: [background, wall, building, sky, floor, tree, ceiling, road, bed, windowpane, grass,
  cabinet, sidewalk, person, earth, door, table, mountain, plant, curtain, chair, car, water,
  painting, sofa, shelf, house, sea, mirror, rug, field, armchair, seat, fence, desk, rock,
  wardrobe, lamp, bathtub, railing, cushion, base, box, column, signboard, chest of drawers,
  counter, sand, sink, skyscraper, fireplace, refrigerator, grandstand, path, stairs, runway, case,
  pool table, pillow, screen door, stairway, river, bridge, bookcase, blind, coffee table, toilet,
  flower, book, hill, bench, countertop, stove, palm, kitchen island, computer, swivel chair, boat,
  bar, arcade machine, hovel, bus, towel, light, truck, tower, chandelier, awning, streetlight,
  booth, television receiver, airplane, dirt track, apparel, pole, land, bannister, escalator,
  ottoman, bottle, buffet, poster, stage, van, ship, fountain, conveyer belt, canopy, washer,
  plaything, swimming pool, stool, barrel, basket, waterfall, tent, bag, minibike, cradle, oven,
  ball, food, step, tank, trade name, microwave, pot, animal, bicycle, lake, dishwasher, screen,
  blanket, sculpture, hood, sconce, vase, traffic light, tray, ashcan, fan, pier, crt screen, plate,
  monitor, bulletin board, shower, radiator, glass, clock, flag]

domains:
  - {name: ade20k, format: ade20k, path: data/ade20k}

patch: {size: 512}
model: {arch: deeplabv3, encoder: resnet101, weights: imagenet}
# With no early stopping, a step reads no label of an old class.
train: {optimizer: sgd, lr: 0.01, weight_decay: 1e-4, schedule: poly, batch_size: 24, epochs: 60,
  patience: null, augment: [flips]}

grid:
  domains.0.protocol: [100-50, 100-10, 100-50 disjoint]
  method: [finetune, mib, plop, relabel, relabel+keep]
  seed: [0, 1, 2]
