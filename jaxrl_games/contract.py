"""Check that a game keeps the promises on which training and evaluation rely, over random games."""

from jaxrl_games.runtime import cli, platforms, plugins
from jaxrl_games.runtime.errors import UsageError

__all__ = ["check"]


def check(game: str, /, **options: object) -> None:
    """Raise a `UsageError` that lists the promises which the game breaks."""
    from jaxrl_games.games import checks, registry

    made = registry.configure(plugins.named(game), options, None)
    with plugins.blamed(plugins.label(game)):
        broken = list(checks.faults(made.rules)) or list(checks.text_faults(made))
    if broken:
        raise UsageError(f"{plugins.label(game)} breaks the contract: {'; '.join(broken)}.")


@cli.command
def main() -> None:
    parser = cli.Parser("python -m jaxrl_games.contract", __doc__)
    parser.add_argument("--game", required=True, metavar="NAME|FILE.py:CLASS")
    parser.add_argument("--game-options", type=cli.pair, nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    platforms.start("cpu")
    from jaxrl_games.games.checks import GAMES

    check(args.game, **dict(args.game_options))
    print(cli.printable(f"{plugins.label(args.game)} kept the contract in {GAMES} random games."))


if __name__ == "__main__":
    main()
