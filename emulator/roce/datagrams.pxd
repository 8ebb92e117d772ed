from stepwire.emulator.roce.nics cimport Nics
from stepwire.emulator.roce.ports cimport Packet, Sender, Step


cdef class BackgroundSender(Sender):
    cdef Nics _nics
    cdef Step _out
    cdef long long _payload_bytes, _header_bytes, _gap_ps, _started_ps, _stopped_ps
    cdef readonly long long delivered_packets
    cdef readonly double total_delay_ps
    cdef Packet take(self)
    cdef receive(self, Packet packet)


cdef class Datagram(Sender):
    cdef Nics _nics
    cdef object _on_arrival
    cdef receive(self, Packet packet)
