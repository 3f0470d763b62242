from stepwatch._recorder.twin import Core as Core
from stepwatch._recorder.twin import Probe as Probe
from stepwatch._recorder.twin import Span as Span
from stepwatch._recorder.twin import identifier as identifier
from stepwatch._recorder.twin import stacks_of as stacks_of
