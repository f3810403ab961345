"""Reference implementation of ULTRA on dense matrices."""

import torch


def compute_dense_logits(network, edges, members, relation, condition):
    """Return the logits, of shape [entities], for the fuzzy set `members`."""
    flags = torch.zeros(edges.entity_count, edges.relation_count, edges.entity_count)
    flags[*torch.from_numpy(edges.triples()).long().T] = 1
    heads, tails = flags.amax(dim=2), flags.amax(dim=0).T
    interactions = torch.stack([heads.T @ heads, tails.T @ tails, heads.T @ tails, tails.T @ heads]).clamp_max(1)

    def apply_layer(layer, states, messages):
        return states + layer.layer_norm(layer.linear(torch.cat([states, messages], dim=1))).relu()

    relation_states = start = torch.eye(edges.relation_count)[condition, :, None].expand(-1, 64)
    for layer in network.relation_model.layers:
        relation_states = apply_layer(
            layer,
            relation_states,
            start + torch.einsum("kab,bd,kd->ad", interactions, relation_states, layer.relation.weight),
        )
    states = boundary = members[:, None] * relation_states[relation]
    for layer in network.entity_model.layers:
        messages = torch.einsum("hrt,td,rd->hd", flags, states, layer.relation_projection(relation_states))
        states = apply_layer(layer, states, boundary + messages)
    return network.entity_model.mlp(torch.cat([states, relation_states[relation].expand_as(states)], dim=1))[:, 0]
