"""The main job in four scenes: a shared scratchpad, a retraction, a refused cycle and a rebuild."""

import cycle
import rebuild
import retraction
import scratchpad
from support.local import run_locally


async def main(target: str) -> None:
    for number, scene in enumerate((scratchpad, retraction, cycle, rebuild), 1):
        print(f"\n{number}. ", end="")
        await scene.main(target)
    print("\nEach scene is a short program in examples/. `epochboard demo --list` shows the others.")


if __name__ == "__main__":
    run_locally(main)
