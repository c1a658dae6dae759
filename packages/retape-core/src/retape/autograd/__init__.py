"""Gradients of any order."""

from retape._api.functions.legacy import Variable
from retape._core.state import enable_grad, inference_mode, no_grad, set_grad_enabled
from retape.autograd import forward_ad, functional
from retape.autograd._anomaly import detect_anomaly, set_detect_anomaly
from retape.autograd._gradients import backward, grad
from retape.autograd.function import Function
from retape.autograd.gradcheck import gradcheck, gradgradcheck

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
