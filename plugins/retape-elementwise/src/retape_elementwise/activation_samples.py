"""Inputs for the conformance kit."""

from retape.plugin import Sample, Values

_WIDE = Values(3, 20, low=-8, high=8)

ACTIVATION_SAMPLES = [
    Sample("F.gelu", _WIDE),
    Sample("F.elu", _WIDE, 0.7).full_only(),
    Sample("F.silu", _WIDE).full_only(),
    Sample("F.softplus", _WIDE, 1.5, 9).full_only(),
    Sample("F.logsigmoid", _WIDE).full_only(),
    Sample("F.hardtanh", _WIDE, 0, 3.5).full_only(),
    Sample("F.relu", _WIDE).full_only(),
    Sample("F.relu6", _WIDE).full_only(),
    Sample("F.gelu", _WIDE, approximate="fast").raises(RuntimeError, "approximate='fast'"),
    Sample("F.hardtanh", _WIDE, 1, 0).raises(ValueError, "min_val=1 cannot be greater"),
    Sample("F.silu", Values(2, dtype="int64")).raises(RuntimeError, "silu: expected floating"),
]
