"""diffusers: a UNet's loss and DDIM sampling after a round trip to disk, a conditional UNet and a VAE."""

import tempfile

import torch
from diffusers import AutoencoderKL, DDIMPipeline, DDIMScheduler, UNet2DConditionModel, UNet2DModel

torch.manual_seed(0)
small = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
unet = UNet2DModel(
    16,
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    **small,
)
scheduler = DDIMScheduler()
images, noise, times = torch.rand(2, 3, 16, 16), torch.randn(2, 3, 16, 16), torch.tensor([10, 700])
print(
    round((unet(scheduler.add_noise(images, noise, times), times).sample - noise).square().mean().item(), 3)
)
with tempfile.TemporaryDirectory() as folder:
    DDIMPipeline(unet, scheduler).save_pretrained(folder)
    pipe = DDIMPipeline.from_pretrained(folder)
result = pipe(generator=torch.Generator().manual_seed(1), num_inference_steps=4, output_type="np").images
print(result.shape, round(float(result.mean()), 3))
conditional = UNet2DConditionModel(
    16,
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    cross_attention_dim=8,
    attention_head_dim=2,
    **small,
)
vae = AutoencoderKL(block_out_channels=(8,), norm_num_groups=4)
with torch.no_grad():
    latents = conditional(vae.encode(images).latent_dist.sample(), 5, torch.randn(2, 4, 8)).sample
    print(round(vae.decode(latents).sample.std().item(), 3))
