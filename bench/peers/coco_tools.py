"""Times pycocotools or faster-coco-eval. usage: coco_tools.py LIBRARY TRUTH [RESULTS]"""

import json
import os
import sys
import time


def main() -> None:
    library, truth, *results = sys.argv[1:]
    if library == "pycocotools":
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    else:
        from faster_coco_eval import COCO  # type: ignore[no-redef]
        from faster_coco_eval import COCOeval_faster as COCOeval  # type: ignore[no-redef]

    start = time.monotonic()
    coco = COCO(truth)
    report: dict[str, object] = {"images": len(coco.imgs), "objects": len(coco.anns)}
    if results:
        evaluation = COCOeval(coco, coco.loadRes(results[0]), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        report["stats"] = [float(number) for number in evaluation.stats[:12]]
    print(json.dumps({**report, "seconds": time.monotonic() - start}), flush=True)
    os._exit(0)  # freeing millions of objects would only delay the harness


if __name__ == "__main__":
    main()
