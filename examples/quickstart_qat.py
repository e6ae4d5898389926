import torch

from halquant.nn import PerGroup, swap_linears

model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 10))
swap_linears(model, PerGroup(bits=4, group_size=128))

optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)  # weights, scales and offsets
x, labels = torch.randn(32, 256), torch.randint(10, (32,))
for _ in range(10):
    loss = torch.nn.functional.cross_entropy(model(x), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
