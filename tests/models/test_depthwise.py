import copy

import torch
from torch import nn

from tests.support import assert_same
from trainkit.models.depthwise import keep_slow_depthwise_in_fp32


def test_only_slow_depthwise_layers_compute_in_fp32_and_nothing_else_changes():
    torch.manual_seed(0)
    plain = nn.ModuleList([nn.Conv2d(4, 4, 5, groups=4), nn.Conv2d(4, 4, 3, 2, groups=4), nn.Conv2d(4, 4, 5)])
    changed = copy.deepcopy(plain)
    keep_slow_depthwise_in_fp32(changed)
    assert_same(changed.state_dict(), plain.state_dict())
    images = torch.randn(2, 4, 9, 9).bfloat16()
    in_fp32 = [layer(images.float()) for layer in plain]
    assert_same([layer(images.float()) for layer in changed], in_fp32)
    with torch.autocast("cpu"):
        found = [layer(images) for layer in changed]
        assert_same(found, [in_fp32[0].bfloat16(), in_fp32[1].bfloat16(), plain[2](images)])
