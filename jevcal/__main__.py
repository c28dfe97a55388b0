"""The `jevcal` command."""


def main() -> None:
    from jevcal.cli.app import run

    run()


if __name__ == "__main__":
    main()
