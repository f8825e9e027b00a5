"""One rank of torchvision's Faster R-CNN. The argument is the harness's job, as JSON."""

from pathlib import Path

import detector
import torch
import torch_loop
from coco_images import CocoImages, Sample
from safetensors.torch import load_file


def main() -> None:
    job = torch_loop.join()
    data = CocoImages(Path(job.data), job.flip)
    # The workers start before the model exists, so that they hold no stale copy of its pages.
    batches = data.batches(job.images, job.workers, job.rank, job.ranks, pin=job.on_gpu)
    model = detector.build(
        job.depth,
        job.fpn_channels,
        job.roi_channels,
        len(data.labels),
        min_size=job.size,
        max_size=job.max_size,
        rpn_pre_nms_top_n_train=job.proposals,
        rpn_post_nms_top_n_train=job.proposals,
        box_batch_size_per_image=job.roi_samples,
    )
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    # With other classes the predictor is new, as it is in mtrain.
    fitting = {name: t for name, t in load_file(job.weights).items() if t.shape == shapes[name]}
    model.load_state_dict(fitting, strict=False)
    del fitting

    def losses_of(model: torch.nn.Module, samples: list[Sample]) -> dict[str, torch.Tensor]:
        images = [image.to(job.device, non_blocking=True) / 255 for image, _ in samples]
        targets = [
            {key: value.to(job.device, non_blocking=True) for key, value in target.items()}
            for _, target in samples
        ]
        return dict(model(images, targets))

    torch_loop.train(job, model, batches, losses_of)


if __name__ == "__main__":
    main()
