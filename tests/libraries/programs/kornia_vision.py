"""Kornia's edges, enhancement, geometry, features, losses and augmentation of boxes and masks."""

import torch
from kornia import augmentation, color, contrib, enhance, feature, filters, geometry, losses


def show(name, *results):
    # Weighting by position makes the order of the elements count.
    flat = [result.detach().double().flatten() for result in results]
    print(name, [round((x * torch.linspace(0, 2, len(x))).mean().item(), 3) for x in flat])


torch.manual_seed(0)
image = torch.rand(2, 3, 32, 32)
gray = color.rgb_to_grayscale(image)
show("edges", *filters.canny(image), filters.laplacian(image, 3))
show("blurs", filters.median_blur(image, 3), filters.bilateral_blur(image, 3, 0.1, (1.5, 1.5)))
show("colour", color.hsv_to_rgb(color.rgb_to_hsv(image)), color.rgb_to_hls(image))
show("enhance", enhance.equalize(image), enhance.equalize_clahe(gray, grid_size=(2, 2)))
show("sharp", enhance.sharpness(image, 0.5), enhance.posterize(image, 3))

corners = torch.tensor([[[0.0, 0], [31, 0], [31, 31], [0, 31]]]).expand(2, 4, 2)
homography = geometry.get_perspective_transform(corners, corners + 3 * torch.rand(2, 4, 2))
show("warp", homography, geometry.warp_perspective(image, homography, (16, 16)))
points = 30 * torch.rand(2, 8, 2)
show("homography", geometry.find_homography_dlt(points, geometry.transform_points(homography, points)))
rotation = geometry.axis_angle_to_rotation_matrix(torch.randn(2, 3))
show("rotations", geometry.rotation_matrix_to_quaternion(rotation))
show("groups", geometry.liegroup.Se3.exp(torch.randn(2, 6)).inverse().matrix())
show("pyramid", geometry.pyrdown(image), geometry.resize(image, (9, 11), antialias=True))

show("corners", geometry.nms2d(feature.harris_response(gray), (3, 3)) * 1e4)
descriptors = feature.SIFTDescriptor(32)(gray)
show("matches", descriptors, *feature.match_mnn(descriptors, descriptors.flip(0) + 0.01))
show("distances", contrib.distance_transform((gray[..., :8, :8] > 0.6).float()))
show("mapped", torch.vmap(lambda one: enhance.adjust_gamma(one, 2.0))(image))
show("components", contrib.connected_components((gray > 0.6).float(), 4))

guess = torch.rand(2, 3, 32, 32, requires_grad=True)
labels = torch.randint(3, (2, 32, 32))
terms = [losses.ssim_loss(guess, image, 5), losses.dice_loss(guess, labels), losses.total_variation(guess)]
terms.append(losses.focal_loss(guess, labels, 0.5, reduction="mean"))
sum(term.mean() for term in terms).backward()
show("losses", *(term.view(-1).repeat(2) for term in terms), guess.grad.abs())

pipeline = augmentation.AugmentationSequential(
    augmentation.RandomHorizontalFlip(),
    augmentation.RandomPerspective(0.3, p=1),
    augmentation.RandomResizedCrop((16, 16)),
    data_keys=["input", "mask", "bbox", "keypoints"],
)
results = pipeline(image, (gray > 0.5).float(), corners[:, None] / 2, points)
show("pipeline", *results, *pipeline.inverse(*results))
for step in (
    augmentation.RandomErasing(p=1),
    augmentation.RandomElasticTransform((5, 5), p=1),
    augmentation.RandomMotionBlur(3, 30.0, 0.5, p=1),
    augmentation.RandomMixUpV2(p=1),
    augmentation.auto.RandAugment(2, 10),
):
    show(type(step).__name__, step(image))
