import { useAnswer, useLive } from "../hooks.ts";
import { Icon } from "../icons.tsx";
import { Empty, Heading, Loaded } from "../parts.tsx";
import { DatasetPage } from "./dataset.tsx";
import { DatasetCard } from "./dataset_card.tsx";
import { NEW_DATASET, Upload } from "./upload.tsx";

function List() {
  const { owner } = useLive();
  const answer = useAnswer((node) => node.datasets());
  return (
    <>
      <Heading title="Datasets" about="What this node hosts, and how much of each privacy budget is left.">
        {owner.isOwner && (
          <button type="button" class="primary" onClick={() => location.assign(NEW_DATASET)}>
            <Icon name="upload" />
            Upload a file
          </button>
        )}
      </Heading>
      <Loaded answer={answer}>
        {(datasets) =>
          datasets.length ? (
            <div class="cards">
              {datasets.map((dataset) => (
                <DatasetCard key={dataset.name} dataset={dataset} />
              ))}
            </div>
          ) : (
            <Empty icon="datasets" title="No datasets yet">
              {owner.isOwner
                ? "Upload a table to host it. It is private unless you say otherwise."
                : "The node's owner can host one."}
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}

function nameIn(item: string): string {
  try {
    return decodeURIComponent(item);
  } catch {
    return item;
  }
}

export function Datasets({ item }: { item: string }) {
  const { owner } = useLive();
  if (`#/datasets/${item}` === NEW_DATASET) return owner.isOwner ? <Upload /> : <List />;
  return item ? <DatasetPage key={item} name={nameIn(item)} /> : <List />;
}
