"""Serve one seat of a game, to OpenEnv clients and on a page, and play the other seats."""

from importlib import util
from pathlib import Path

from jaxrl_games.runtime import cli, platforms, plugins
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.outbound import hosts
from jaxrl_games.serve import address

HOST, PORT, CLIENTS = "127.0.0.1", 8000, 64
POLICY = "bot:NAME, RUN[@best|latest|start|stageN|STEP], a PEFT adapter, a model, nano, or openai:MODEL@BASE_URL"
SEAT = "the client's, or all: by the seed (default: all in poker or with --data, 1 against a buyer, else 0)"


def _parser() -> cli.Parser:
    parser = cli.Parser("python -m jaxrl_games.serve", __doc__)
    add = parser.add_argument
    add("--game", type=plugins.named, help="also FILE.py:CLASS (default: the one that the opponents were trained on)")
    add("--opponents", metavar="POLICY", help=f"{POLICY} (default: the game's usual bot)")
    add("--seat", type=cli.seat, metavar="N|all", help=SEAT)
    add("--players", type=int, metavar="N", help="the number of seats")
    add("--game-options", type=cli.pair, nargs="+", action="extend", metavar="KEY=VALUE", help="default: as trained")
    add("--data", type=Path, metavar="DIR", help="start from the positions of a data set's train split")
    add("--temperature", type=cli.ranged(float, 0), metavar="T", help="the opponents' (default: 1 in poker, else 0.7)")
    add("--host", default=HOST, help=f"the address to listen on (default: {HOST}, for this machine alone)")
    add("--port", type=cli.ranged(int, 0, 65535), default=PORT, metavar="N", help=f"0 takes any (default: {PORT})")
    add("--clients", type=cli.ranged(int, 1, 1024), default=CLIENTS, metavar="N", help=f"at once (default: {CLIENTS})")
    parser.add_platform()
    return parser


@cli.command
def main() -> None:
    args = _parser().parse_args()
    if util.find_spec("openenv") is None:
        raise UsageError("The server needs an extra. In the checkout, run: pip install -e '.[serve]'")
    with address.reserved(args.host, args.port) as socket:
        platforms.start(args.platform)
        from jaxrl_games.policies.matchup import MatchupOptions
        from jaxrl_games.serve import server
        from jaxrl_games.serve.table import Table

        options = dict(args.game_options or [])
        policy = args.opponents or ""
        terms = MatchupOptions(policy, args.game, options, players=args.players, temperature=args.temperature)
        ready = server.prepared(Table(terms, args.seat, args.data), args.clients, socket)
        if not hosts.is_loopback(socket.getsockname()[0]):
            cli.log("warning: anyone who can reach this address can play. There is no password and no encryption.")
        cli.log("Open this address to play, or give it to an OpenEnv client. Ctrl-C stops the server.")
        print(address.url(socket), flush=True)
        ready.run([socket])


if __name__ == "__main__":
    main()
