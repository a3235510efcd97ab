"""The commands that put a trained model to use."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from domains.errors import InputError, redact
from orchestrator.cli.arguments import Folder, Json, Overrides
from orchestrator.cli.forcing import Force

Model = Annotated[str, typer.Argument(metavar="DIR", help="An output folder, or a bundle.")]
Run = Annotated[
    str | None,
    typer.Option(help="A run's name, its start, or its method. Needed if there are several."),
]
Modules = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder with the code of your own model.")
]
Builder = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:NAME", help="The function that builds it, if it has another name."
    ),
]
Images = Annotated[
    list[str], typer.Argument(metavar="IMAGE...", help="Scenes or folders of them, or their URIs.")
]
Others = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="PATH", help="Each scene's radar, height or later date."),
]
Scale = Annotated[
    float | None,
    typer.Option(help="Resize the scenes by this.", show_default="to the learned resolution"),
]
Bands = Annotated[
    str | None,
    typer.Option(metavar="3,2,1", help="The bands to read.", show_default="by their tags"),
]
AcceptValues = Annotated[
    bool,
    typer.Option(
        "--accept-values", help="Take scenes whose values or type are unlike the learned."
    ),
]


def predict(
    source: Model,
    images: Images,
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder or URI to write the masks to.")
    ],
    others: Others = None,
    run: Run = None,
    domain: Annotated[
        str | None,
        typer.Option(
            help="Read the scenes as this domain was read.", show_default="the one they fit"
        ),
    ] = None,
    scale: Scale = None,
    bands: Bands = None,
    accept_values: AcceptValues = False,
    threshold: Annotated[
        float | None,
        typer.Option(
            help="The probability that the second of two classes needs.",
            show_default="the bundle's, or 0.5",
        ),
    ] = None,
    flips: Annotated[
        bool, typer.Option("--flips", help="Average over mirrored windows too.")
    ] = False,
    neighbours: Annotated[
        bool, typer.Option(help="Give adjacent tiles each other's context.")
    ] = True,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Write those too.")
    ] = False,
    polygons: Annotated[bool, typer.Option("--polygons", help="Write GeoJSON too.")] = False,
    geopackage: Annotated[
        bool, typer.Option("--geopackage", help="Write polygons as a GeoPackage.")
    ] = False,
    simplify: Annotated[float, typer.Option(help="How far an outline may stray, in pixels.")] = 1.0,
    min_area: Annotated[
        float, typer.Option(help="A polygon's least area, in m² or else pixels.")
    ] = 0.0,
    window: Annotated[
        int | None, typer.Option(help="A window's side.", show_default="patch.size")
    ] = None,
    overlap: Annotated[float, typer.Option(help="The share of a window overlapped.")] = 0.25,
    precision: Annotated[
        str | None, typer.Option(help="auto, fp32, bf16 or fp16.", show_default="as in training")
    ] = None,
    address: Annotated[
        str | None, typer.Option(help="Spread the scenes over the Ray at host:port, or 'auto'.")
    ] = None,
    modules: Modules = None,
    model: Builder = None,
    force: Force = False,
) -> None:
    """Write a mask of class numbers for each scene, of any size."""
    from orchestrator.console import plain
    from orchestrator.deploy import predicting

    masks = predicting.predict(
        source,
        images,
        out,
        others=others or (),
        run=run,
        domain=domain,
        scale=scale,
        bands=band_numbers(bands),
        accept_values=accept_values,
        threshold=threshold,
        flips=flips,
        neighbours=neighbours,
        probabilities=probabilities,
        polygons="gpkg" if geopackage else polygons,
        simplify=simplify,
        min_area=min_area,
        window=window,
        overlap=overlap,
        precision=precision,
        address=address,
        force=force,
        modules=modules,
        model=model,
    )
    where = f"{len(masks):,} masks to {redact(out)}"
    print(plain(f"Wrote {masks[0] if len(masks) == 1 else where}"))


def band_numbers(text: str | None) -> list[int] | None:
    """The numbers that `--bands` gives."""
    try:
        return None if text is None else [int(number) for number in text.split(",")]
    except ValueError:
        raise InputError(f"--bands takes numbers such as 3,2,1, not '{text}'.") from None


def evaluate(
    source: Model,
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A labelled folder, or an experiment file.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="The folder's settings, such as scale=0.5, or overrides of the file.",
        ),
    ] = None,
    run: Run = None,
    domain: Annotated[
        str | None,
        typer.Option(help="The file's domain to score, or the learned one to read a folder as."),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="train, val, test or all.", show_default="test, or all of a new flat folder"
        ),
    ] = None,
    no_limit: Annotated[
        bool, typer.Option("--no-limit", help="Score every patch, whatever patch.limit is.")
    ] = False,
    accept_values: AcceptValues = False,
    modules: Modules = None,
    model: Builder = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled data, such as a domain that it never saw."""
    from orchestrator.console import plain, stdout
    from orchestrator.deploy import evaluating
    from orchestrator.results import tables

    scored = evaluating.evaluate(
        source,
        data,
        overrides or [],
        run=run,
        domain=domain,
        split=split,
        limit=not no_limit,
        accept_values=accept_values,
        modules=modules,
        model=model,
    )
    if as_json:
        print(json.dumps(asdict(scored)))
        return
    extent = f"{scored.split}; scenes: {scored.scenes:,}, patches: {scored.patches:,}"
    undefined = "undefined, since no mask holds any class but the first"
    score = undefined if scored.score is None else f"{scored.score:.1f}"
    print(plain(f"Score on {scored.domain}: {score} ({extent})"))
    figures = scored.class_iou, scored.precision, scored.recall, scored.f1
    rows: list[list[tables.Cell]] = [
        [name, *(tables.spread_of([each[name]]) for each in figures)] for name in scored.class_iou
    ]
    stdout.print(
        tables.to_terminal(tables.Table(["class", "IoU", "precision", "recall", "F1"], rows))
    )
    if scored.objects:
        print(
            "Objects: {found:,} found, {missed:,} missed, {false:,} false".format(**scored.objects)
        )


def export(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the bundle to.")],
    run: Run = None,
    with_memory: Annotated[
        bool,
        typer.Option("--with-memory", help="Add what start_from needs. That is training pixels."),
    ] = False,
    after: Annotated[
        str | None, typer.Option(metavar="DOMAIN", help="The model as it was after this domain.")
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(metavar="DOMAIN", help="Leave this domain's pixels out.")
    ] = None,
    threshold: Annotated[
        str | None, typer.Option(help="Store this threshold, or with 'val', the best there.")
    ] = None,
    modules: Modules = None,
    model: Builder = None,
    force: Force = False,
) -> None:
    """Write a bundle: weights, ONNX, preprocessing, classes and a model card."""
    from orchestrator.bundles import exporting
    from orchestrator.bundles.card import STILL_HELD
    from orchestrator.console import plain
    from orchestrator.store.bundle import CARRY

    bundle = exporting.export(
        folder,
        out,
        run,
        with_memory,
        force,
        after=after,
        without=without or (),
        threshold=threshold,
        modules=modules,
        model=model,
    )
    has_pixels = (bundle.folder / CARRY).exists()
    print(plain(f"Wrote {out}. It holds {'' if has_pixels else 'no '}training pixels."))
    if withheld := [domain.name for domain in bundle.domains if domain.withheld]:
        print(plain(f"The pixels of {', '.join(withheld)} are left out. {STILL_HELD}"))


def import_model(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Its classes and model, and any old domains.")
    ],
    weights: Annotated[
        Path, typer.Argument(metavar="WEIGHTS", help="A checkpoint, or a save_pretrained folder.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write the bundle to.")],
    overrides: Overrides = None,
    with_memory: Annotated[
        bool, typer.Option("--with-memory", help="Add a memory of the domains. That is pixels.")
    ] = False,
    prefix: Annotated[
        str | None, typer.Option(help="Take only the tensors under this name, such as ema.")
    ] = None,
    accept_scores: Annotated[
        bool, typer.Option("--accept-scores", help="Take a model that scores near chance.")
    ] = False,
    force: Force = False,
) -> None:
    """Make a bundle from a model that was trained elsewhere."""
    from orchestrator.bundles import importing
    from orchestrator.console import plain

    bundle = importing.import_model(
        file,
        weights,
        out,
        overrides or (),
        with_memory=with_memory,
        prefix=prefix,
        accept_scores=accept_scores,
        force=force,
    )
    for domain in (domain for domain in bundle.domains if domain.best is not None):
        print(plain(f"Score on {domain.name}: {domain.best:.1f} ({bundle.scoring.split})"))
    print(plain(f"Wrote {out}. It holds {'' if with_memory else 'no '}training pixels."))
