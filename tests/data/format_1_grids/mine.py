import torch


class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.head = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.head(x)


def degrees(graph, power=2):
    return graph.degrees[:, None] ** power
