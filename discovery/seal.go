package discovery

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"

	"raftsidecar/consensus/quorum"
	"raftsidecar/sidecar/peer"
)

// sealBytes is what seal adds: a nonce, the cluster's ID and a tag.
const sealBytes = 12 + 8 + 16

// keyring encrypts gossip packets with AES-256-GCM. It stands in for memberlist's own encryption,
// which leaves a version byte unauthenticated, and whose keys cannot be dropped without a data race.
type keyring []cipher.AEAD

func newKeyring(secrets [][]byte) (keyring, error) {
	keys, err := peer.DeriveKeys(secrets, "gossip packets")
	if err != nil {
		return nil, err
	}
	ring := make(keyring, len(keys))
	for i, key := range keys {
		block, err := aes.NewCipher(key)
		if err != nil {
			return nil, err
		}
		if ring[i], err = cipher.NewGCMWithRandomNonce(block); err != nil {
			return nil, err
		}
	}
	return ring, nil
}

func (k keyring) seal(sender quorum.ClusterID, message []byte) []byte {
	plain := append(binary.BigEndian.AppendUint64(nil, uint64(sender)), message...)
	return k[0].Seal(nil, nil, plain, nil)
}

func (k keyring) open(packet []byte) (sender quorum.ClusterID, message []byte, ok bool) {
	for _, key := range k {
		if plain, err := key.Open(nil, nil, packet, nil); err == nil && len(plain) > 8 {
			return quorum.ClusterID(binary.BigEndian.Uint64(plain)), plain[8:], true
		}
	}
	return 0, nil, false
}
