import atexit
import gc


def run() -> None:
    # Imports and graphs make many small objects and little garbage. Collecting at the usual pace, and once more on the
    # way out, took a sixth of a short run and half of a long one.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        from cnncalc.cli import main

        main()
    except KeyboardInterrupt:  # before typer has started
        raise SystemExit(130) from None


if __name__ == "__main__":
    run()
