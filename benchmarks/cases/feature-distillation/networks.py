from collections import OrderedDict

from torch import nn


def stage(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


def backbone(width, features=32):
    return nn.Sequential(
        OrderedDict(
            stem=stage(3, width, 1), middle=stage(width, features, 2), top=stage(features, features, 2)
        )
    )
