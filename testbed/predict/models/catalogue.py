"""The models, with the most detailed first. The first that gives an estimate gives the best."""

from stepwire.testbed.predict.models.alpha_beta import AlphaBetaModel
from stepwire.testbed.predict.models.flow import FlowModel
from stepwire.testbed.predict.models.model import Model
from stepwire.testbed.predict.models.packet import PacketModel

MODELS: list[Model] = [PacketModel(), FlowModel(), AlphaBetaModel()]
