"""The rows of the speed table: each ACT case, with its baseline and its targets."""

from typing import NamedTuple

# The released C²Former has no licence, and is not run here. Its times are estimated from the
# inference time of MMRotate 0.3.4's stock S²A-Net, by ratios that were measured on that version.
C2FORMER_ESTIMATE_NAME = "released C²Former (estimated through a stock S²A-Net)"
C2FORMER_INFERENCE_RATIO = 5.2
C2FORMER_FORWARD_BACKWARD_RATIO = 13.0
C2FORMER_FORWARD_BACKWARD_PEAK_BYTES = 5.6e9

LARGE_IMAGE_SIZE = (2048, 1600)  # ten times the pixels of 640×512


class Case(NamedTuple):
    """A call of `function_name` in the file `library`_cases.py, with keyword `arguments`."""

    library: str
    function_name: str
    arguments: dict


class Comparison(NamedTuple):
    """One row of the table.

    Attributes:
        title: The row's name, which `--only` matches.
        case: ACT's case.
        baseline: The case that it is compared with, if any.
        baseline_name: The baseline's name in the table.
        baseline_factor: The multiplier of the baseline's time.
        min_speedup: The lowest speed-up that meets the target, if there is one.
        limits: The targets that are upper bounds, by key of the case's result.
        round_count: How often the baseline and then `case` run, each time in new processes.
    """

    title: str
    case: Case
    baseline: Case | None = None
    baseline_name: str = ""
    baseline_factor: float = 1
    min_speedup: float | None = None
    limits: dict[str, float] | None = None
    round_count: int = 1


def make_act_case(function_name: str, **arguments: object) -> Case:
    """Return the call of a function in act_cases.py."""
    return Case("act", function_name, arguments)


def _make_inference_case(detector_name: str, **arguments: object) -> Case:
    return make_act_case("measure_inference", detector_name=detector_name, **arguments)


def _make_act_step_case(detector_name: str, **arguments: object) -> Case:
    return make_act_case(
        "measure_step", detector_name=detector_name, is_semi_supervised=True, **arguments
    )


def _compare_with_c2former_estimate(
    title: str, case: Case, time_ratio: float, min_speedup: float | None = None, **limits: float
) -> Comparison:
    baseline = Case("mmrotate", "measure_inference", {})
    return Comparison(
        title, case, baseline, C2FORMER_ESTIMATE_NAME, time_ratio, min_speedup, limits, 3
    )


def _compare_with_plain_baseline(
    title: str, case: Case, min_speedup: float | None = None, **limits: float
) -> Comparison:
    """Compare `case` with the same detector, run eagerly in float32 without any fusion."""
    baseline = case._replace(arguments=dict(case.arguments, is_baseline=True, repeats=3))
    return Comparison(
        title, case, baseline, "plain baseline", min_speedup=min_speedup, limits=limits
    )


def _compare_with_eager_step(title: str, case: Case, **limits: float) -> Comparison:
    baseline = case._replace(arguments=dict(case.arguments, is_eager=True))
    return Comparison(title, case, baseline, "without CUDA graphs", limits=limits)


def _compare_with_mmrotate(
    title: str, function_name: str, min_speedup: float | None = None, **arguments: object
) -> Comparison:
    case = make_act_case(function_name, **arguments)
    baseline_name = "`eval_rbbox_map`" if function_name == "measure_evaluation" else "MMCV"
    baseline = case._replace(library="mmrotate")
    return Comparison(title, case, baseline, baseline_name, min_speedup=min_speedup)


_C2FORMER_INFERENCE = _make_inference_case("c2former")
_COMPACT_INFERENCE = _make_inference_case("compact", repeats=60)
_C2FORMER_ACT_STEP = _make_act_step_case("c2former", repeats=5)
_SHARED_COMPARISONS = [
    Comparison(
        "`c2former` inference, maximum candidate count",
        _make_inference_case("c2former", use_max_candidates=True, repeats=5),
    ),
    Comparison(
        "`compact` inference, maximum candidate count",
        _make_inference_case("compact", use_max_candidates=True),
    ),
    Comparison(
        "`compact` inference, ten times the pixels",
        _make_inference_case("compact", size=LARGE_IMAGE_SIZE, repeats=5),
    ),
    Comparison("`compact` ACT step", _make_act_step_case("compact", repeats=40)),
    Comparison(
        "`c2former` ACT step, 500 objects",
        _make_act_step_case("c2former", object_count=500, repeats=2),
    ),
    Comparison(
        "`c2former` ACT step, 1024×1024",
        _make_act_step_case("c2former", size=(1024, 1024), repeats=1),
        limits=dict(peak_bytes=24e9),
    ),
    Comparison(
        "`c2former`: CRA, TG-CMIA, EMA and data",
        make_act_case("measure_overheads", detector_name="c2former", repeats=6),
        limits=dict(share=0.15),
    ),
    Comparison(
        "`compact`: CRA, TG-CMIA, EMA and data",
        make_act_case("measure_overheads", detector_name="compact", repeats=60),
        limits=dict(share=0.15),
    ),
]


def list_cuda_comparisons() -> list[Comparison]:
    """Return the rows for a GPU."""
    return [
        _compare_with_plain_baseline(
            "`c2former` inference", _C2FORMER_INFERENCE, min_speedup=4, seconds=0.01
        ),
        _compare_with_plain_baseline(
            "`c2former` ACT step", _C2FORMER_ACT_STEP, min_speedup=3, seconds=0.06
        ),
        _compare_with_eager_step(
            "`c2former` ACT step, captured", _C2FORMER_ACT_STEP, seconds=0.028
        ),
        _compare_with_eager_step("ACT+ step, captured", _make_act_step_case("plus_compact")),
        _compare_with_plain_baseline("`compact` inference", _COMPACT_INFERENCE),
        *_SHARED_COMPARISONS,
        Comparison("IoU, 6,820 × 100", make_act_case("measure_iou")),
        Comparison("NMS, 5,000 boxes", make_act_case("measure_nms")),
    ]


def list_cpu_comparisons() -> list[Comparison]:
    """Return the rows for a CPU."""
    return [
        _compare_with_c2former_estimate(
            "`c2former` inference", _C2FORMER_INFERENCE, C2FORMER_INFERENCE_RATIO, min_speedup=4
        ),
        _compare_with_c2former_estimate(
            "`c2former` inference, float32",
            _make_inference_case("c2former", precision="float32"),
            C2FORMER_INFERENCE_RATIO,
            min_speedup=2,
        ),
        _compare_with_c2former_estimate(
            "`c2former` forward and backward",
            make_act_case("measure_forward_backward"),
            C2FORMER_FORWARD_BACKWARD_RATIO,
            min_speedup=4,
            peak_bytes=C2FORMER_FORWARD_BACKWARD_PEAK_BYTES / 2,
        ),
        _compare_with_c2former_estimate(
            "`c2former` supervised step, with optimizer and EMA",
            make_act_case("measure_step", detector_name="c2former"),
            C2FORMER_FORWARD_BACKWARD_RATIO,
        ),
        _compare_with_c2former_estimate(
            "`compact` inference", _COMPACT_INFERENCE, C2FORMER_INFERENCE_RATIO, min_speedup=40
        ),
        _compare_with_plain_baseline("`c2former` inference", _C2FORMER_INFERENCE),
        _compare_with_plain_baseline("`c2former` ACT step", _C2FORMER_ACT_STEP),
        *_SHARED_COMPARISONS,
        _compare_with_mmrotate("IoU, 6,820 × 100", "measure_iou", min_speedup=2),
        _compare_with_mmrotate("IoU, 6,820 × 1,000", "measure_iou", box_count=1000),
        _compare_with_mmrotate("NMS, 5,000 boxes on 100 objects", "measure_nms", min_speedup=2),
        _compare_with_mmrotate("NMS, 5,000 unclustered boxes", "measure_nms", object_count=0),
        _compare_with_mmrotate(
            "NMS, 50,000 boxes on 1,000 objects",
            "measure_nms",
            box_count=50_000,
            object_count=1000,
            size=LARGE_IMAGE_SIZE,
        ),
        _compare_with_mmrotate(
            "evaluating 8,980 images, 160,000 objects", "measure_evaluation", min_speedup=10
        ),
        Comparison(
            "evaluating 320 images, 160,000 objects",
            make_act_case("measure_evaluation", image_count=320),
        ),
        Comparison(
            "evaluating 89,800 images, 1,600,000 objects",
            make_act_case("measure_evaluation", image_count=89_800, object_count=1_600_000),
        ),
        Comparison(
            "`act --help`",
            make_act_case("measure_command", argv=["--help"]),
            limits=dict(seconds=0.5),
        ),
        Comparison(
            "a usage error",
            make_act_case("measure_command", argv=["train"]),
            limits=dict(seconds=0.5),
        ),
    ]
