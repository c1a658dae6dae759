"""Datasets of images: your own in folders, and the classics from their standard files."""

from retape_vision.datasets import folder
from retape_vision.datasets._base import VisionDataset
from retape_vision.datasets._cifar import CIFAR10, CIFAR100
from retape_vision.datasets._fake import FakeData
from retape_vision.datasets._mnist import MNIST, FashionMNIST
from retape_vision.datasets.folder import DatasetFolder, ImageFolder

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "VisionDataset",
    "folder",
]
