"""A small denoising U-Net, which is trained, saved, reloaded and sampled from."""

import tempfile

import torch
from common import descend, normal, report, seed_weights
from diffusers import DDIMScheduler, UNet2DModel

blocks = {
    "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
    "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
}
model = UNet2DModel(8, 1, 1, block_out_channels=(8, 16), norm_num_groups=4, **blocks)
schedule, optimizer = DDIMScheduler(100), torch.optim.AdamW(seed_weights(model).parameters())
noise, times = normal(1, 4, 1, 8, 8), torch.tensor([5, 30, 60, 90])
noisy = schedule.add_noise(normal(2, 4, 1, 8, 8), noise, times)
losses = descend(optimizer, lambda: (model(noisy, times).sample - noise).square().mean(), 3)
with tempfile.TemporaryDirectory() as folder, torch.no_grad():
    model.save_pretrained(folder)
    model, x = UNet2DModel.from_pretrained(folder), noise
    schedule.set_timesteps(3)
    for time in schedule.timesteps:
        x = schedule.step(model(x, time).sample, time, x).prev_sample
report([losses[0], x.abs().mean(), *losses[1:]])
