import pytest

from tests.plants import Car, car_spec
from thetahat.kernels import Estimator
from thetahat.service.sessions.packing import pack, unpack


@pytest.mark.parametrize("seconds", [0, 3, 9])
def test_a_young_estimator_is_stored_in_a_fraction_of_its_size_and_comes_back_whole(seconds):
    estimator = Estimator(car_spec())
    if seconds:
        estimator.update(*Car(0).drive(seconds))
    saved, packed = estimator.to_bytes(), pack(estimator)
    assert len(packed) < len(saved) / 5
    assert unpack(packed).to_bytes() == unpack(saved).to_bytes() == saved


def test_a_packed_estimator_that_is_cut_short_or_has_any_byte_changed_is_refused():
    packed = pack(Estimator(car_spec()))
    for place in (*range(100), len(packed) // 2, len(packed) - 1):
        for damaged in (packed[:place], packed[:place] + bytes([packed[place] ^ 0x81]) + packed[place + 1 :]):
            with pytest.raises(ValueError, match="saved"):
                unpack(damaged)
