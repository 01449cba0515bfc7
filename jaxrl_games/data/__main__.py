"""Build a data set, for `python -m train --data` and `python -m eval --data`."""

import dataclasses
from pathlib import Path

from jaxrl_games.runtime import cli, files, platforms, plugins
from jaxrl_games.runtime.errors import UsageError

POSITIONS, PLAYOUTS = 1000, 256


def _parser() -> cli.Parser:
    parser = cli.Parser("python -m jaxrl_games.data", __doc__)
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="bot:NAME, or files and folders of game records or of chats")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--game", type=plugins.named, help="needed for all but chats")
    add("--players", type=int, metavar="N", help="the number of seats; records of other numbers are skipped")
    add("--game-options", type=cli.pair, nargs="+", action="extend", metavar="KEY=VALUE", help="such as limit=true")
    add("--messages", action="store_true", help="store each message in the records as a chat, and not the moves")
    group = parser.add_argument_group("for a bot").add_argument
    group("--positions", type=cli.ranged(int, 1), metavar="N", help=f"each from its own game (default: {POSITIONS})")
    group("--playouts", type=cli.ranged(int, 0), metavar="N", help=f"to rate each move, or 0 (default: {PLAYOUTS})")
    group("--slips", type=cli.ranged(float, 0, 1), metavar="X", help="the share of random moves before (default: 0)")
    group("--seed", type=cli.ranged(int, 0, cli.MOST_SEED), metavar="N", help="default: 0")
    parser.add_platform()
    return parser


@cli.command
def main() -> None:
    args = _parser().parse_args()
    files.check_new(args.out, "--out")
    platforms.start(args.platform)
    from jaxrl_games.data import building, sources
    from jaxrl_games.games import registry
    from jaxrl_games.runtime import seeds
    from jaxrl_games.runtime.policy_names import BotPolicy, parse_policy

    game, wanted = None, dict(args.game_options or [])
    if args.game:
        game = registry.configure(args.game, registry.with_players(args.game, wanted, args.players), None)
    elif wanted or args.messages:
        raise UsageError(f"--{'game-options' if wanted else 'messages'} needs --game.")
    source: sources.Source
    if any(isinstance(parse_policy(name), BotPolicy) for name in args.sources):
        if game is None or len(args.sources) > 1:
            raise UsageError("A bot needs --game, and must be the only source.")
        if args.messages:
            raise UsageError("Bots write no messages. Leave out --messages, or give records.")
        bot, key = BotPolicy(args.sources[0]).script(game.rules), seeds.stream(args.seed or 0, "data")
        playouts = PLAYOUTS if args.playouts is None else args.playouts
        source = sources.Generated(game, bot, args.positions or POSITIONS, args.slips or 0, playouts, key)
    elif given := [flag for flag in ("positions", "playouts", "slips", "seed") if getattr(args, flag) is not None]:
        raise UsageError(f"--{given[0]} is for a bot's games. Leave it out: every record is used as it is.")
    elif game and args.messages:
        source = sources.Press(game, list(map(Path, args.sources)))
    else:
        source = sources.Recorded(game, list(map(Path, args.sources)))
    options = dataclasses.asdict(game.rules) if game else {}  # type: ignore[call-overload]
    print(cli.printable(f"{args.out}: {building.build(source, args.out, args.game, options).summary}"))


if __name__ == "__main__":
    main()
