from optimizers.triage import Triage
from protocol.testing.method_contract import MethodContract


class TestContract(MethodContract):
    method = Triage()
