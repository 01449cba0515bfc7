"""The standard map. A province is where one unit fits; a place is a province, or one coast of a split one."""

import numpy as np

from envs_jax.bitsets import Wide

POWERS = ("AUSTRIA", "ENGLAND", "FRANCE", "GERMANY", "ITALY", "RUSSIA", "TURKEY")
ARMY, FLEET = 0, 1
NOBODY = -1
WINNING_CENTRES = 18
FAR = 99

# Each power starts with a unit on each of its home centres.
OPENING = {
    "AUSTRIA": "A BUD, F TRI, A VIE",
    "ENGLAND": "F EDI, F LON, A LVP",
    "FRANCE": "F BRE, A MAR, A PAR",
    "GERMANY": "A BER, F KIE, A MUN",
    "ITALY": "F NAP, A ROM, A VEN",
    "RUSSIA": "A MOS, F SEV, F STP/SC, A WAR",
    "TURKEY": "F ANK, A CON, A SMY",
}
_NEUTRAL_CENTRES = "BEL BUL DEN GRE HOL NWY POR RUM SER SPA SWE TUN"

# Each border is given once, from either side.
_SEAS = """
    ADR: ALB APU ION TRI VEN;  AEG: BUL/SC CON EAS GRE ION SMY;  BAL: BER BOT DEN KIE LVN PRU SWE
    BAR: NWG NWY STP/NC;  BLA: ANK ARM BUL/EC CON RUM SEV;  BOT: FIN LVN STP/SC SWE;  EAS: ION SMY SYR
    ENG: BEL BRE IRI LON MAO NTH PIC WAL;  HEL: DEN HOL KIE NTH;  ION: ALB APU GRE NAP TUN TYS
    IRI: LVP MAO NAO WAL;  LYO: MAR PIE SPA/SC TUS TYS WES;  MAO: BRE GAS NAF NAO POR SPA/NC SPA/SC WES
    NAO: CLY LVP NWG;  NTH: BEL DEN EDI HOL LON NWG NWY SKA YOR;  NWG: CLY EDI NWY;  SKA: DEN NWY SWE
    TYS: NAP ROM TUN TUS WES;  WES: NAF SPA/SC TUN
"""
_SHORES = """
    ALB: GRE TRI;  ANK: ARM CON;  APU: NAP VEN;  BEL: HOL PIC;  BER: KIE PRU;  BRE: GAS PIC;  BUL/EC: CON RUM
    BUL/SC: CON GRE;  CLY: EDI LVP;  DEN: KIE SWE;  FIN: STP/SC SWE;  HOL: KIE;  LON: WAL YOR;  LVN: PRU STP/SC
    LVP: WAL;  MAR: PIE SPA/SC;  NAF: TUN;  NWY: STP/NC SWE;  ROM: NAP TUS;  SEV: ARM RUM;  SMY: CON SYR
    SPA/NC: GAS POR;  SPA/SC: POR;  TRI: VEN;  TUS: PIE;  YOR: EDI
"""  # for armies and for fleets
_OVERLAND = """
    BOH: GAL MUN SIL TYR VIE;  BUD: GAL RUM SER TRI VIE;  BUR: BEL GAS MAR MUN PAR PIC RUH;  GAL: RUM SIL UKR VIE WAR
    MOS: LVN SEV STP UKR WAR;  MUN: BER KIE RUH SIL TYR;  PAR: BRE GAS PIC;  RUH: BEL HOL KIE;  SIL: BER PRU WAR
    SER: ALB BUL GRE RUM TRI;  TYR: PIE TRI VEN VIE;  UKR: RUM SEV WAR;  VIE: TRI;  WAR: LVN PRU
    ARM: SMY SYR;  ANK: SMY;  FIN: NWY;  GAS: MAR;  LVP: EDI YOR;  ROM: APU;  VEN: PIE ROM TUS;  WAL: YOR
"""


def _pairs(table: str) -> list[tuple[str, str]]:
    rows = (row.split(":") for row in table.strip().replace("\n", ";").split(";"))
    return [(place.strip(), neighbour) for place, neighbours in rows for neighbour in neighbours.split()]


def _borders(pairs: list[tuple[str, str]]) -> np.ndarray:
    table = np.zeros((len(PLACES), len(PLACES)), bool)
    for one, other in pairs:
        table[PLACES.index(one), PLACES.index(other)] = True
    return table | table.T


_SAILED = _pairs(_SEAS) + _pairs(_SHORES)
_MARCHED = [(one[:3], other[:3]) for one, other in _pairs(_SHORES) + _pairs(_OVERLAND)]
_NAMES = {name for pair in _SAILED + _MARCHED for name in pair}

PROVINCES = tuple(sorted({name[:3] for name in _NAMES}))
PLACES = PROVINCES + tuple(sorted(name for name in _NAMES if "/" in name))
PROVINCE_OF = np.array([PROVINCES.index(name[:3]) for name in PLACES], np.int32)
WITHIN = PROVINCE_OF[:, None] == np.arange(len(PROVINCES))  # [place, province]

BORDERS = np.stack([_borders(_MARCHED), _borders(_SAILED)])  # [army or fleet, place, place]
STANDS = np.asarray(BORDERS.any(-1))  # [army or fleet, place]
REACHES = BORDERS @ WITHIN  # [army or fleet, place, province]: by any coast, which is enough for a support

PROVINCE_SETS, PLACE_SETS = Wide(len(PROVINCES)), Wide(len(PLACES))
BORDER_SETS = PLACE_SETS.of(BORDERS.transpose(2, 0, 1))  # [word, army or fleet, place]

SEA = ~STANDS[ARMY, : len(PROVINCES)]
SEAS = np.flatnonzero(SEA)
SHORE = REACHES[FLEET, SEAS] & ~SEA  # [sea, province]: where a fleet there can load or land an army
STRAITS = REACHES[FLEET, SEAS][:, SEAS]  # [sea, sea]

HOME = np.array([next((seat for seat, units in enumerate(OPENING.values()) if f" {name}" in units), NOBODY)
                 for name in PROVINCES], np.int8)  # fmt: skip
CENTRE = (HOME != NOBODY) | np.isin(PROVINCES, _NEUTRAL_CENTRES.split())


def distances(borders: np.ndarray) -> np.ndarray:
    """The fewest moves from each place to each other, or FAR."""
    table = np.where(np.eye(len(borders), dtype=bool), 0, np.where(borders, 1, FAR))
    for middle in range(len(table)):
        table = np.minimum(table, table[:, middle, None] + table[middle])
    return table.astype(np.int32)
