// The few declarations of Unity 2021.3 that the package uses.
namespace UnityEngine
{
    public struct Vector3 { public float x, y, z; public extern Vector3(float x, float y, float z); }
    public struct Quaternion { public float x, y, z, w; public extern Quaternion(float x, float y, float z, float w); }
    public class TooltipAttribute : System.Attribute { public extern TooltipAttribute(string tooltip); }
    public class GameObject : Object { public Transform transform; }
    public class MonoBehaviour : Object { public Transform transform; public bool enabled; }

    public class Object
    {
        public string name;
        public static extern T Instantiate<T>(T original, Vector3 position, Quaternion rotation) where T : Object;
        public static extern void Destroy(Object obj);
    }

    public class Transform
    {
        public Vector3 position;
        public Quaternion rotation;
        public extern void SetPositionAndRotation(Vector3 position, Quaternion rotation);
    }

    public static class Debug
    {
        public static extern void LogWarning(object message);
        public static extern void LogError(object message);
    }
}

namespace UnityEditor
{
    public static class TypeCache { public static extern System.Type[] GetTypesWithAttribute<T>(); }

    namespace UnityLinker { public class UnityLinkerBuildPipelineData { } }

    namespace Build.Reporting { public class BuildReport { } }

    namespace Build
    {
        public interface IUnityLinkerProcessor
        {
            int callbackOrder { get; }
            string GenerateAdditionalLinkXmlFile(Reporting.BuildReport report,
                UnityLinker.UnityLinkerBuildPipelineData data);
        }
    }
}
