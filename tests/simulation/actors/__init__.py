"""The kinds of work, one a file. A new one is an `Actor` with a place in `KINDS`."""

from tests.simulation.actors.archivists import Archivists
from tests.simulation.actors.bank import Bank
from tests.simulation.actors.branches import Branches
from tests.simulation.actors.chatters import Chatters
from tests.simulation.actors.customers import Customers
from tests.simulation.actors.deploys import Deploys
from tests.simulation.actors.devices import Devices, Wanderers
from tests.simulation.actors.editors import Editors
from tests.simulation.actors.foremen import Foremen
from tests.simulation.actors.jugglers import Jugglers
from tests.simulation.actors.notes import Notes
from tests.simulation.actors.operators import Operators
from tests.simulation.actors.orders import Orders
from tests.simulation.actors.pagers import Pagers
from tests.simulation.actors.quitters import Quitters
from tests.simulation.actors.rememberers import Rememberers
from tests.simulation.actors.researchers import Researchers
from tests.simulation.actors.resenders import Resenders
from tests.simulation.actors.specialists import Specialists
from tests.simulation.actors.travellers import Travellers

COMMERCE = (Bank, Notes, Orders)
"""These share keys, so they are often cast together."""
KINDS = (
    *COMMERCE,
    Editors,
    Researchers,
    Travellers,
    Branches,
    Chatters,
    Deploys,
    Specialists,
    Rememberers,
    Devices,
    Customers,
    Operators,
    Wanderers,
    Foremen,
    Archivists,
    Pagers,
    Resenders,
    Quitters,
    Jugglers,
)


def pick(random):
    """Small casts matter as much as large ones: some faults show only on a board where little else is open."""
    few = random.sample(KINDS, random.choice((1, 1, 2, 3)))
    return random.choice((COMMERCE, tuple(dict.fromkeys((*COMMERCE, *few))), few, few))
