from harness import answer, finish, pick

# isort: split
import lightning
import pytorch_lightning
import torch

batches = torch.utils.data.DataLoader(torch.arange(16.0).view(8, 2), batch_size=2, pin_memory=True)


def model_for(package):
    class Model(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return self.layer(batch).pow(2).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.001)

    torch.manual_seed(0)
    return Model()


quiet = {"max_epochs": 1, "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
for options in (
    {},
    {"accelerator": "gpu"},
    {"accelerator": "cuda", "devices": [1]},
    {"accelerator": "gpu", "devices": 2},
    {"devices": -1},
    {"accelerator": "gpu", "devices": "0,1", "strategy": "ddp"},
):
    model, on_cpu = model_for(lightning), {"accelerator": "cpu", "strategy": options.get("strategy", "auto")}
    trainer = lightning.Trainer(**quiet, **pick(options, on_cpu))
    trainer.fit(model, batches)
    answer(str(options), model.layer.weight.detach().numpy())
answer("two processes on a CPU", lightning.Trainer(accelerator="cpu", devices=2).num_devices)

model, place = model_for(pytorch_lightning), pick("gpu", "cpu")
trainer = pytorch_lightning.Trainer(accelerator=place, precision="16-mixed", **quiet)
trainer.fit(model, batches)
answer("mixed", model.layer.weight.detach().numpy())
fabric = lightning.Fabric(accelerator=place, devices=pick([0], 1))
answer("fabric", fabric.setup(model.layer)(fabric.to_device(torch.ones(2))).item())

for package in (lightning, pytorch_lightning):

    class Base(package.LightningModule):
        def __init__(self, use_gpu=True):
            super().__init__()
            self.save_hyperparameters()

    class Tuned(Base):
        def __init__(self, rate):
            super().__init__()

    assert dict(Tuned(0.5).hparams) == {"rate": 0.5, "use_gpu": True}
finish("lightning")
